"""Under MPI nobody supervises a rank from outside, so a thread of its own does."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator

from fusers import signals, watch
from fusers.job import CALL, HALT, NO_CALL, Fault, Order
from fusers.seat import Seat

_INTERRUPT = signal.SIGURG  # ignored by default, and no MPI uses it
_LAST_SECONDS = 2.0


class Watchdog:
    """Breaks off a call that is overdue, or that the rest of the machine has given up on.

    A Python call is interrupted by a signal. Native code cannot be, and a rank cannot be replaced,
    so if an overdue call still does not return, the rank exits and the launcher ends the job.
    """

    def __init__(self, seat: Seat, timeout: float | None) -> None:
        self._seat, self._timeout = seat, timeout
        self._spared = watch.descendants(os.getpid())
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._watch: watch.Watch | None = None
        self._thread = threading.Thread(target=self._patrol, daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def watching(self, order: Order) -> Iterator[list[Fault]]:
        """Watch while an order runs. Gives a list that gets the timeout, if there is one."""
        self._faults: list[Fault] = []
        self._patient, self._halted_for = order.patient, 0.0
        with signals.handling([_INTERRUPT], self._interrupted):
            self._postpone_exit()
            self._watch = watch.Watch(self._seat.name, self._seat.status, self._timeout)
            try:
                yield self._faults
            finally:
                with self._lock:
                    self._watch = None
                    if self._timeout:
                        faulthandler.cancel_dump_traceback_later()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _interrupted(self, number: int) -> None:
        if self._seat.status[HALT]:
            self._seat.abandon()

    def _patrol(self) -> None:
        while not self._closed.wait(tick := watch.tick(self._timeout)):
            with self._lock:
                if self._watch is None or self._faults:
                    continue
                if fault := self._watch.overdue():
                    self._faults.append(fault)
                    print(f"parallel-la: a call on {fault.where} {fault.text}", file=sys.stderr)
                    self._postpone_exit(overdue=True)
                    self._break_off()
                    continue
                self._postpone_exit()
                status = self._seat.status
                if status[HALT] and status[CALL] != NO_CALL and not self._patient:
                    self._halted_for += tick
                    if self._halted_for > watch.GRACE:
                        self._patient = True  # once is enough
                        self._break_off()

    def _break_off(self) -> None:
        started = watch.descendants(os.getpid()) - self._spared
        self._seat.board.halt()
        signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        watch.kill(started)

    def _postpone_exit(self, overdue: bool = False) -> None:
        # faulthandler's thread needs no GIL, so this works even if the call starves ours.
        if self._timeout:
            seconds = _LAST_SECONDS + (0 if overdue else self._timeout)
            faulthandler.dump_traceback_later(seconds, file=2, exit=True)
