import threading

from viewsphere.io.media.live import newest


def test_a_slow_reader_gets_only_the_newest_item():
    taken, made = threading.Event(), threading.Event()

    def items():
        yield 0
        taken.wait()
        yield from range(1, 100)
        made.set()

    latest = newest(items())
    assert next(latest) == 0
    taken.set(), made.wait()
    assert list(latest) == [99]


def test_items_that_can_wait_are_all_given_and_closed_when_unwanted():
    closed = []

    def items():
        try:
            yield from range(100)
        finally:
            closed.append(True)

    assert list(newest(items(), can_wait=lambda: True)) == list(range(100))
    some = newest(items(), can_wait=lambda: True)
    assert next(some) == 0
    some.close()
    assert closed == [True, True]
