"""Chooses the advice for a wait. A rule's own advice assumes that the user can edit the line."""

import re

from hostwait.render.summary import place
from hostwait.rules import general
from hostwait.trace.analysis.ordering import PreventedRace
from hostwait.trace.analysis.steps import Phase, moves_a_model, named_phase
from hostwait.trace.records import Cause, FindingKind, Frame, WaitKind
from hostwait.trace.sites import is_library

# These tell the reader to rewrite the line. torch's other remedies are about the call to torch.
_REWRITES = {
    rule.instead
    for rule in (
        *(general.SCALAR_READ, general.COPY_TO_HOST, general.COPY_TO_DEVICE),
        *(general.TENSOR_FROM_DATA, general.HOST_INDEX, general.SET_ELEMENT, general.BOOLEAN_MASK),
        *(general.SYNCHRONIZE_DEVICE, general.SYNCHRONIZE_STREAM, general.SYNCHRONIZE_EVENT),
    )
}
# Settings that avoid a library's wait, by a pattern on "file function" of a frame in its stack.
_SETTINGS = {
    r"grad_scaler\.py .*_maybe_opt_step": "Give the optimizer fused=True, or train in bfloat16 "
    "with no GradScaler.",
    r"transformers/trainer\.py .*_maybe_log_save_evaluate$": "Raise logging_steps.",
    r"accelerate/data_loader\.py": "Pass accelerator_config={'non_blocking': True} to "
    "TrainingArguments, or non_blocking=True to DataLoaderConfiguration, and pin the batches.",
    r"lightning/.*progress": "Log with prog_bar=False, or refresh the progress bar less often.",
    r"lightning/.*logger_connector\.py .*log_metrics": "Raise log_every_n_steps.",
    r"lightning/.*core/module\.py .*__to_tensor": "Give self.log a tensor on the device, "
    "not a Python number.",
}
_NAN_FILTER = "logging_nan_inf_filter"


def remedy(cause: Cause, phase: Phase | None = None) -> str:
    if moves_a_model(cause):
        if phase and phase.repeats:
            return "Move or load the model once, before the loop."
        return "None is needed if it happens once: a model's tensors have to be copied."
    if (phase or named_phase(cause)) is Phase.CHECKPOINT:
        return general.SAVE.instead
    if _in_backward(cause) and not in_library(cause):
        return f"Change the operator in the forward pass whose gradient this is. {cause.instead}"
    if not in_library(cause):
        return cause.instead
    origin = cause.path[-1]
    if _NAN_FILTER in origin.source or (
        package(origin) == "transformers" and "torch.isnan(tr_loss" in origin.source
    ):
        return f"Pass {_NAN_FILTER}=False to TrainingArguments."
    for frame in reversed(cause.path):
        place = f"{frame.file} {frame.function}".replace("\\", "/")
        if setting := next((s for where, s in _SETTINGS.items() if re.search(where, place)), None):
            return setting
    if all(package(f) == "torch" for f in cause.path[1:]) and cause.instead not in _REWRITES:
        return cause.instead
    return (
        f"The line belongs to {package(origin)}. Look for a setting of "
        f"{cause.site.via or 'that library'} that avoids it, or call it less often."
    )


def with_ordering(plain: str, cause: Cause, needed: PreventedRace | None) -> str:
    """The `plain` remedy, or a safe one if removing the wait would add a race."""
    if needed is None:
        return plain
    if (race := needed.race) is None:
        return (
            "Races are not looked for here, and this wait may prevent one. If it orders two "
            "streams, use wait_stream() in its place. If the host then uses the memory of a "
            "non-blocking copy, wait for an event recorded after that copy. Otherwise, remove it."
        )
    earlier, later = (place(use.site) or "another line" for use in (race.earlier, race.later))
    if race.later.stream is None:
        verb = "changes" if race.later.writes else "reads"
        safe = (
            f"This wait prevents a race: {later} {verb} pinned memory that the copy at {earlier} "
            f"uses. Record an event after that copy, and synchronize on it just before {later}."
        )
    elif race.kind is FindingKind.FREED_WHILE_IN_USE:
        safe = (
            f"This wait prevents a race: {later} may get memory that {earlier} uses on another "
            "stream. Call record_stream() on that tensor before it is freed."
        )
    else:
        safe = (
            f"This wait prevents a race between {earlier} and {later}, on different streams. Make "
            "the second stream wait for the first with wait_stream(), which does not stop the host."
        )
    is_only_order = cause.kind is WaitKind.EXPLICIT
    return f"{safe} {'Only then remove this wait.' if is_only_order else f'After that: {plain}'}"


def in_library(cause: Cause) -> bool:
    """Whether the line that waits is a library's, and not the user's own."""
    path = cause.path
    if _in_backward(cause) and all(package(frame) == "torch" for frame in path[1:]):
        return False  # The line in torch that starts autograd's engine is of no use to the user.
    if len(path) > 1 and cause.site.file and _only_synchronizes(path):
        return is_library(path[0].file)
    return len(path) > 1 or (bool(path) and (cause.site.file is None or is_library(path[0].file)))


def _only_synchronizes(path: tuple[Frame, ...]) -> bool:
    """Whether the user called one of torch's functions whose whole purpose is to wait."""
    waits = ("synchronize", "empty_cache")
    return all(package(frame) == "torch" and frame.function in waits for frame in path[1:])


def _in_backward(cause: Cause) -> bool:
    return bool(cause.path) and cause.path[-1].function == "_engine_run_backward"


def package(frame: Frame) -> str:
    return re.split(r"[/\\]", installed_name(frame.file))[0].removesuffix(".py") or "a library"


def installed_name(file: str) -> str:
    """The path without its installation folder, such as `torch/optim/adam.py`."""
    return re.sub(r".*(-packages|[/\\]lib[/\\]python3[\d.]*)[/\\]", "", file)
