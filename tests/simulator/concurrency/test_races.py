"""Programs as people write them. A comment marks each line that must get a finding."""

import inspect

import pytest
import torch
from torch import cuda, nn

import hostwait
from hostwait.trace.records import UNKNOWN_RACE


def prefetch(wait=True, protect=True):
    side, model = cuda.Stream(), nn.Linear(4, 4).cuda()
    for batch in torch.ones(4, 2, 4).pin_memory():
        with cuda.stream(side):
            x = batch.to("cuda", non_blocking=True)
        if wait:
            cuda.current_stream().wait_stream(side)
        if protect:
            x.record_stream(cuda.current_stream())
        model(x).sum().backward()


def double_buffer(wait=True):
    buffers, done = torch.empty(2, 4).pin_memory(), [cuda.Event(), cuda.Event()]
    for step in range(6):
        if wait:
            done[step % 2].synchronize()
        buffers[step % 2] = step
        buffers[step % 2].to("cuda", non_blocking=True)
        done[step % 2].record()


@pytest.mark.parametrize(
    ("program", "kind", "later", "earlier", "call"),
    [
        (lambda: prefetch(wait=False), "stream-race", "model(x)", "x = batch.to", "wait_stream"),
        (
            lambda: prefetch(protect=False),
            "freed-while-in-use",
            "x = ",
            "model(x)",
            "record_stream",
        ),
        (lambda: double_buffer(False), "write-before-upload", "= step", ".to(", "synchronize"),
    ],
)
def test_a_race_names_both_lines_and_the_missing_call(trace, program, kind, later, earlier, call):
    program()
    (finding,) = trace.findings
    assert finding.kind == kind
    assert later in finding.site.source and earlier in finding.other.source
    assert f"line {finding.other.line} " in finding.why and call in finding.instead


def long_after():
    x, side = torch.ones(4, device="cuda"), cuda.Stream()
    hostwait.host_work(1000)
    for _ in range(1100):
        hostwait.device_work(0)
    with cuda.stream(side):
        x * 2  # stream-race


def read_on_the_wrong_stream():
    with cuda.stream(cuda.Stream()):
        x = torch.ones((), device="cuda")
    x.item()  # stream-race


def seen_done_by_a_query():
    with cuda.stream(side := cuda.Stream()):
        x = torch.ones(4, device="cuda")
    while not side.query():
        pass
    x * 2


def only_the_shape_is_used():
    with cuda.stream(cuda.Stream()):
        x = torch.ones(4, device="cuda")
    torch.zeros_like(x), x.new_ones(2), x.view(2, 2).shape


def ordered_after_the_free():
    x, side = torch.ones(4, device="cuda"), cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        y = x * 2
    del x
    cuda.current_stream().wait_stream(side)
    y * 2


def a_pageable_source_is_staged_at_once():
    source = torch.ones(4)
    source.to("cuda", non_blocking=True)
    source.zero_()


def a_source_may_be_read_during_its_upload():
    source = torch.ones(4).pin_memory()
    source.to("cuda", non_blocking=True)
    int(source[0]), list(source), source.clone().zero_(), source.requires_grad_(False)


def ways_to_write_a_source():
    source = torch.ones(4).pin_memory()
    source.cuda(non_blocking=True)
    source += 1  # write-before-upload
    torch.rand(4, out=source)  # write-before-upload
    source.copy_(torch.ones(4))  # write-before-upload
    nn.init.uniform_(source)  # write-before-upload
    source.data.view(2, 2)[0, 0] = 1  # write-before-upload
    cuda.synchronize()
    source.zero_()


def a_source_filled_through_numpy(wait=False):
    source = torch.zeros(4).pin_memory()
    array = source.numpy()  # write-before-upload
    for step in range(3):
        array[:] = step
        source.cuda(non_blocking=True)
        if wait:
            cuda.synchronize()


def test_numpy_may_fill_a_source_once_its_upload_is_done(trace):
    a_source_filled_through_numpy(wait=True)
    assert not trace.findings


def across_devices():
    x = torch.ones(4, device="cuda:0")
    (x.to("cuda:1") * 2).to("cuda:0").add_(x)


def branches():
    left, right, side = nn.Linear(4, 4).cuda(), nn.LSTM(4, 4).cuda(), cuda.Stream()
    optimizer = torch.optim.SGD([*left.parameters(), *right.parameters()], lr=0.1)
    for _ in range(3):
        x = torch.ones(2, 4, device="cuda", requires_grad=True).tanh()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            y = right(x)[0]
        z = left(x)
        cuda.current_stream().wait_stream(side)
        (y * z).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def gradients_used_outside_the_stream_of_backward():
    weight, side = torch.ones(4, device="cuda", requires_grad=True), cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        (weight * 2).sum().backward()
    weight.grad * 2  # stream-race


def a_new_buffer_is_written_on_the_side(follow=False, earlier_work=True):
    side = cuda.Stream()
    if earlier_work:
        torch.ones(4, device="cuda").sum()
    buffer = torch.empty(2, 4, device="cuda")
    buffer[0].zero_()
    if follow:
        side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        buffer[1].zero_()  # stream-race


@pytest.mark.parametrize("change", [{"follow": True}, {"earlier_work": False}])
def test_a_new_buffer_is_safe_once_its_last_owner_is_done(trace, change):
    a_new_buffer_is_written_on_the_side(**change)
    assert not trace.findings


def test_a_race_with_the_last_owner_names_the_allocation(trace):
    a_new_buffer_is_written_on_the_side()
    (finding,) = trace.findings
    assert ".sum()" in finding.other.source and "buffer = torch.empty" in finding.why
    assert "wait for the default stream" in finding.instead


def a_buffer_is_older_than_the_freed_tensor():
    buffer = torch.empty(4, device="cuda")
    torch.ones(4, device="cuda").sum()
    with cuda.stream(cuda.Stream()):
        buffer.zero_()
        torch.empty(4, device="cuda").zero_()


PROGRAMS = [
    *(a_new_buffer_is_written_on_the_side, a_buffer_is_older_than_the_freed_tensor),
    *(prefetch, double_buffer, long_after, read_on_the_wrong_stream, seen_done_by_a_query),
    *(only_the_shape_is_used, ordered_after_the_free, a_pageable_source_is_staged_at_once),
    *(a_source_may_be_read_during_its_upload, ways_to_write_a_source, across_devices, branches),
    *(a_source_filled_through_numpy, gradients_used_outside_the_stream_of_backward),
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_races_are_exactly_the_marked_lines(trace, program):
    lines, first = inspect.getsourcelines(program)
    marked = [
        (line.split("  # ")[1].strip(), n) for n, line in enumerate(lines, first) if "  # " in line
    ]
    program()
    assert [(found.kind, found.line) for found in trace.findings] == marked


def test_backward_runs_on_the_stream_of_its_forward(trace):
    x, side = torch.ones(4, device="cuda", requires_grad=True), cuda.Stream()
    y = x.sigmoid()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        z = y.tanh()
    cuda.current_stream().wait_stream(side)
    z.sum().backward()
    launches = {launch.op: launch for launch in trace.launches}
    assert (launches["tanh_backward"].stream, launches["sigmoid_backward"].stream) == (1, 0)
    assert cuda.current_stream() == cuda.default_stream() and not trace.findings


def test_a_storage_gives_its_memory_back_and_takes_it_again(gpu):
    x = torch.ones(256, device="cuda")
    held = cuda.memory_allocated()
    x.untyped_storage().resize_(0)
    assert (x.untyped_storage().nbytes(), cuda.memory_allocated()) == (0, held - 1024)
    x.untyped_storage().resize_(1024)
    assert (x.fill_(2).sum().item(), cuda.memory_allocated()) == (512, held)


def doubts(trace):
    return [note for note in trace.notes if note.startswith(UNKNOWN_RACE)]


@pytest.mark.parametrize("asks_again", [False, True])
def test_reads_through_an_earlier_numpy_array_are_unknown(asks_again):
    with hostwait.record() as trace:
        x, target = torch.ones(4, device="cuda"), torch.zeros(4).pin_memory()
        array = target.numpy()
        for _ in range(2):
            target.copy_(x, non_blocking=True)
            if asks_again:
                cuda.synchronize()
                array = target.numpy()
            array.sum()
    assert (trace.seeks_findings, len(doubts(trace))) == (asks_again, not asks_again)
    assert not trace.findings


@pytest.mark.parametrize(
    ("count", "waits", "is_known"), [(8, 0, True), (9, 0, False), (20, 1, True)]
)
def test_writes_through_numpy_are_unknown_for_too_many_uploads(trace, count, waits, is_known):
    sources = [torch.zeros(4).pin_memory() for _ in range(count)]
    arrays, uploaded = [source.numpy() for source in sources], cuda.Event()
    for source in sources:
        source.cuda(non_blocking=True)
        if waits:
            uploaded.synchronize()  # The upload before this one.
            uploaded.record()
    arrays[0][:] = 1
    cuda.synchronize()
    assert trace.seeks_findings == is_known
    assert len(trace.findings) == (is_known and not waits)


@pytest.mark.parametrize(
    ("buffers", "steps", "findings", "is_known"),
    [(1, 2, 1, True), (20, 20, 0, True), (9, 10, 0, False)],
)
def test_a_numpy_array_may_be_made_for_each_write(trace, buffers, steps, findings, is_known):
    sources = [torch.zeros(4).pin_memory() for _ in range(buffers)]
    for step in range(steps):
        sources[step % buffers].numpy()[:] = step
        sources[step % buffers].cuda(non_blocking=True)
    assert (len(trace.findings), trace.seeks_findings) == (findings, is_known)


def test_numpy_may_not_fill_a_source_in_inference_mode_either(trace):
    with torch.inference_mode():
        a_source_filled_through_numpy()
    assert [found.kind for found in trace.findings] == ["write-before-upload"]


@pytest.mark.parametrize("waits", [False, True])
def test_a_race_with_a_forgotten_view_is_unknown(trace, monkeypatch, waits):
    monkeypatch.setattr("hostwait.trace.races.finder.MAX_VIEWS", 4)
    x, side = torch.empty(8, device="cuda"), cuda.Stream()
    for element in x:
        element.zero_()
    if waits:
        side.wait_stream(cuda.current_stream())
    with side:
        x[0].add_(1)
    assert (trace.seeks_findings, len(doubts(trace)), trace.findings) == (waits, not waits, [])
