"""Claims made from a sample of exam answer keys. The CUDA build cannot check times or races."""

from random import Random

from conformance.claim import Claim
from hostwait.exams.kinds import KINDS, waits
from hostwait.exams.kinds.repairs import FAULTS
from hostwait.exams.programs import compose

SEEDS = range(4)


def sample(kind):
    return [(f"{kind} {seed}", KINDS[kind].question(seed, 20)) for seed in SEEDS]


def dtype(name, question):
    """The hollow runtime has one GPU, so the second is read as the first."""
    texts = question.setup, question.program, question.answer
    setup, program, answer = (text.replace("cuda:1", "cuda:0") for text in texts)
    check = f"assert f'{{result.device}} {{str(result.dtype)[6:]}}' == {answer!r}"
    return Claim(name, f"{program}\n{check}", setup, warm=False)


def repair(loop, seed, form):
    program = compose(loop, Random(seed), 20, FAULTS)
    setup = f"{program.inputs}\n{getattr(program, form)}\ngiven = FUNCTION_inputs(0, 'cuda', 3)"
    return Claim(f"{loop} {seed} {form}", "FUNCTION(*given)", setup, waits=...)


CLAIMS = [
    *(Claim(line, line, waits._SETUP) for task in waits._TASKS for _, line in task),
    *(Claim(n, q.program, q.setup, waits=len(q.answer)) for n, q in sample("waiting_lines")),
    *(Claim(n, q.program, q.setup, launches=q.answer) for n, q in sample("launch_count")),
    *(Claim(n, q.program, q.setup, peak=q.answer * 1024) for n, q in sample("peak_kib")),
    *(dtype(name, question) for name, question in sample("result_type")),
    *(
        repair(loop, seed, form)
        for loop in ("training", "evaluation", "decoding")
        for seed in SEEDS
        for form in ("faulty", "repaired")
    ),
]
