"""What the functions and attributes that programs commonly use do with a placeholder."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A placeholder is assumed to be finite, so the answer to these is known.
FINITE_TESTS = _words("isnan isinf isfinite isposinf isneginf isna isnull notna")
# The result does not depend on the value, or is only text.
IGNORE_THE_VALUE = FINITE_TESTS | _words(
    "print repr format dumps isinstance hasattr callable type id keys is_tensor "
    "dtype device layout is_cuda is_cpu is_meta requires_grad is_floating_point is_complex "
    "is_contiguous is_pinned element_size data_ptr zeros_like ones_like empty_like"
)
SIZES = _words("len shape size dim ndim numel nelement nbytes stride")

# The arguments of these are sizes.
FACTORIES = _words(
    "zeros ones empty rand randn arange randperm eye new_zeros new_ones new_empty islice"
)
SIZE_COMES_FIRST = _words("full new_full")
# The arguments of these are sizes too, except for the tensor itself.
RESHAPERS = _words(
    "view reshape expand repeat tile narrow split chunk tensor_split split_with_sizes topk pad "
    "resize_ unfold unflatten interpolate repeat_interleave pack_padded_sequence multinomial"
)
MODULES = _words("torch np numpy F functional rnn")  # After these, the tensor is an argument.
# The length of the result depends on the values.
SELECTORS = _words(
    "nonzero flatnonzero argwhere unique unique_consecutive masked_select set filter"
)

ADD_AN_ELEMENT = _words("append appendleft add insert put setdefault")
ADD_ALL_ELEMENTS = _words("extend update copy_ add_")
KEEP_THE_ELEMENTS = _words("list tuple dict sorted reversed iter copy deepcopy tqdm")
GIVE_AN_ELEMENT = _words("get pop popleft")

# Trainer callbacks that branch on a metric, and the parameters through which callbacks get metrics.
STOP_EARLY = ("EarlyStopping", "EarlyStoppingCallback")
HOLD_METRICS = _words("logs metrics")
