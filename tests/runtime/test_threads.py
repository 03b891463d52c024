import threading

import pytest

from jaxpretrain.runtime.threads import in_threads


def test_items_that_hold_the_lock_leave_the_threads_to_the_others():
    last_ran = threading.Event()

    def work(item):
        if item == "last":
            last_ran.set()
        return item, last_ran.wait(30)

    items = ["a", "b", "c", "last"]
    results = in_threads(work, items, 1, ahead=4, holds_lock=lambda item: item != "last")
    assert list(results) == [(item, True) for item in items]


@pytest.mark.parametrize("failing", [2, 3])
def test_an_error_in_either_kind_of_thread_arrives_after_the_results_before_it(failing):
    results = in_threads(lambda i: 1 / (failing - i), range(9), holds_lock=lambda i: i % 2 == 1)
    assert [next(results) for _ in range(failing)] == [1 / (failing - i) for i in range(failing)]
    with pytest.raises(ZeroDivisionError):
        next(results)
