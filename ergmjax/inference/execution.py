"""The execution environment of a fit: all CPU cores, double precision and a progress line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from tqdm.auto import tqdm

from ergmjax.runtime.devices import use_host_device
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.runtime.executor import Executor

PROGRESS_DELAY_SECONDS = 2


@contextmanager
def open_fit_context(progress: bool) -> Iterator[tuple[ExecutionContext, Callable[[str], None]]]:
    """Yields an execution context on the CPU, and a function that displays a progress message.

    A fit runs few long chains, which are too little parallel work for an accelerator.
    """
    progress_bar = tqdm(
        bar_format="[{elapsed}] {desc}",
        delay=PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=not progress,
        miniters=0,
        mininterval=0,
    )

    def report_progress(message: str) -> None:
        progress_bar.set_description_str(message, refresh=False)
        progress_bar.update()

    with use_host_device(), jax.enable_x64(), progress_bar, Executor.open() as executor:
        yield executor.create_context(), report_progress
