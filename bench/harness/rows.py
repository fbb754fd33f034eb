"""The timed rows of the table, and which of the peers' cases compete in each."""

from dataclasses import dataclass

from harness.programs import Case


@dataclass(frozen=True)
class Row:
    name: str
    case: Case
    """What rt runs."""
    times_dispatch: bool = False
    """The row times the way of calling, so eager meets only eager, and compiled only compiled."""

    def admits(self, rival: Case) -> bool:
        if self.times_dispatch and rival.is_eager != self.case.is_eager:
            return False
        return rival.workload == self.case.workload


def _eager(workload: str) -> Row:
    return Row(workload, Case("eager", workload))


def _compiled(workload: str) -> Row:
    return Row(workload, Case("jit", workload))


HEADLINE_ROWS = [
    Row("tiny_add", Case("eager", "tiny_add"), times_dispatch=True),
    _eager("tape_100"),
    Row("tiny_add_compiled", Case("jit", "tiny_add"), times_dispatch=True),
    _compiled("mlp_infer"),
    _compiled("lstm"),
    _compiled("gelu_chain"),
    _compiled("add_norm"),
    _compiled("softmax"),
    _compiled("matmul"),
    _compiled("train_step"),
    _compiled("train_step_first_call"),
    Row("tiny_add_async", Case("async", "tiny_add"), times_dispatch=True),
    Row("mlp_infer_prepared", Case("prepare", "mlp_infer")),
    Row("lstm_scan", Case("scan", "lstm")),
    Row("jacobian", Case("prepare", "jacobian")),
    _compiled("per_example_gradients"),
    _compiled("springs"),
]

# These show whether speed carries over to shapes and ops that were not tuned for.
UNTUNED_ROWS = [
    _eager("matmul_odd"),
    _eager("matmul_transposed"),
    _eager("large_add"),
    Row("softmax_eager", Case("eager", "softmax")),
    _eager("sum_axis_0"),
    _eager("sum_all"),
    _compiled("gelu_small"),
]
