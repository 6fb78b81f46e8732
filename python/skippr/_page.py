"""`Page`: the read-only page, while `Session.ui` serves it."""

from html import escape
from urllib.parse import urlencode

from skippr._run import Run

# A job stops once nothing refers to it, and a page must outlast the cell that has opened it.
_open: set["Page"] = set()


class Page:
    """It is served until `close`, the end of a `with` block, or the end of the program."""

    def __init__(self, run: Run, pipeline: str) -> None:
        any(kind == "event" for kind, _ in run.messages())
        run.raise_failure()
        self._run = run
        self.url: str = f"{run.last_event['url']}#{urlencode({'pipeline': pipeline})}"
        _open.add(self)

    def wait(self) -> None:
        """Blocks until Ctrl-C, which closes the page and raises `KeyboardInterrupt`."""
        try:
            self._run.finish()
        finally:
            _open.discard(self)

    def close(self) -> None:
        self._run.job.stop()
        self.wait()

    def __enter__(self) -> "Page":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Page at {self.url}>"

    def _repr_html_(self) -> str:
        url = escape(self.url)
        return f'<a href="{url}" target="_blank" rel="noreferrer">{url}</a>'
