"""The flags that describe problems with a fit, and the test for overdispersion."""

lazy from scipy.special import chdtrc

FLAGS = (
    "aliased",
    "separation",
    "perfect_fit",
    "boundary",
    "not_converged",
    "undefined",
    "unsupported",
)
#: A model with one of these flags has no score.
FATAL_FLAGS = frozenset(FLAGS[-3:])
#: Data are overdispersed if c-hat exceeds this, and Pearson's test rejects at the level below.
MIN_OVERDISPERSION = 1.5
_OVERDISPERSION_TEST_LEVEL = 0.01


def detect_overdispersion(chat: float, df: float) -> bool:
    """Return whether `chat`, on `df` degrees of freedom, is both large and significant."""
    if not chat > MIN_OVERDISPERSION:
        return False
    return bool(chdtrc(max(df, 1), chat * max(df, 1)) < _OVERDISPERSION_TEST_LEVEL)
