import numpy as np
import pytest

import gibo
from gibo import GIBO

X0, BOX = [0.2, 0.2, 0.8], (0, 1)


def bowl(x):
    return -float(np.square(x - 0.5).sum())


@pytest.mark.parametrize("calls", [0, 9])
def test_an_interrupt_in_the_objective_carries_the_results_and_can_go_on(calls):
    budget = iter(range(calls))

    def f(x):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        return bowl(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        gibo.maximize(f, X0, 30, BOX)
    result, whole = caught.value.result, gibo.maximize(bowl, X0, calls + 1, BOX)
    assert [trial.y for trial in result.history] == [trial.y for trial in whole.history[:-1]]
    np.testing.assert_array_equal(result.optimizer.ask(), whole.history[-1].x)


def test_an_interrupt_while_learning_loses_no_result(monkeypatch):
    whole, tell, waiting = gibo.maximize(bowl, X0, 6, BOX), GIBO.tell, [True]

    def interrupted(self, *arguments, **options):
        tell(self, *arguments, **options)
        if self.evaluations == 6 and waiting and waiting.pop():
            raise KeyboardInterrupt

    monkeypatch.setattr(GIBO, "tell", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        gibo.maximize(bowl, X0, 30, BOX)
    assert len(caught.value.result.history) == caught.value.result.optimizer.evaluations == 6
    np.testing.assert_array_equal(caught.value.result.x, whole.x)


@pytest.mark.parametrize(("good", "bad"), [(0, 8), (5, 20)])
def test_an_objective_that_keeps_raising_stops_early_with_its_error(good, bad):
    budget = iter(range(good))

    def f(x):
        return bowl(x) if next(budget, None) is not None else x.no_such_thing

    with pytest.raises(gibo.Stopped, match=r"AttributeError.*no_such_thing") as caught:
        gibo.maximize(f, X0, 500, BOX)
    assert len(caught.value.result.history) == good + bad
    assert isinstance(caught.value.__cause__, AttributeError)


def test_an_objective_that_forgets_to_return_stops_early():
    with pytest.raises(gibo.Stopped, match=r"8 times in a row\. f returned None"):
        gibo.maximize(lambda x: None, X0, 500, BOX)
