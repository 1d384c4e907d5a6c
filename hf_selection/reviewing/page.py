"""The review page, in Gradio. It listens on the loopback address only, and asks nothing of any other host."""

import re
import threading
from collections.abc import Callable
from functools import partial
from importlib.resources import files

import gradio as gr
import jinja2
import numpy as np
from markupsafe import Markup, escape

from hf_selection.reviewing.log import Verdict
from hf_selection.reviewing.session import Session

_ACTIONS = ("keep", "accept", "skip", "undo")
_NUMBERED = 9  # classes with a key of their own
_Screen = tuple[str, str, str | None]  # the row's key, its HTML, and what the field for another label starts with


def _as_text(value: object) -> Markup:
    """Gradio reads HTML as a template of its own, so the signs of that are escaped too."""
    if isinstance(value, Markup):
        return value
    return Markup(re.sub(r"[${}`\\]", lambda sign: f"&#{ord(sign[0])};", str(escape(value))))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hf_selection.reviewing"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
)


class Page:
    """One row at a time. Every action names the row that was on the screen, so a key pressed twice judges no other.

    Args:
        write: Writes the mended folder, and gives the lines to show.
    """

    def __init__(self, session: Session, write: Callable[[], list[str]]) -> None:
        self._session = session
        self._write = write
        self._lock = threading.Lock()
        self._row = self._next_row()
        self._blocks = self._build()
        self.url = ""

    def launch(self, *, port: int | None = None, inline: bool | None = None) -> None:
        """Start to serve, and return."""
        _, self.url, _ = self._blocks.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            inline=inline,
            height=720,
            quiet=True,
            prevent_thread_lock=True,
            ssr_mode=False,
            mcp_server=False,
            pwa=False,
            enable_monitoring=False,
            max_file_size=1,
            footer_links=[],
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            head=files("hf_selection.reviewing").joinpath("templates/head.html").read_text("utf-8"),
        )

    def close(self) -> None:
        self._blocks.close(verbose=False)

    def __repr__(self) -> str:
        return f"The review is at {self.url}"

    def _build(self) -> gr.Blocks:
        session = self._session
        with gr.Blocks(title="Review labels", analytics_enabled=False) as blocks:
            key = gr.Textbox(visible=False)
            card = gr.HTML(elem_id="card")
            with gr.Row():
                buttons = {
                    name: gr.Button(f"{name.title()} ({name[0]})", elem_id=f"key-{name[0]}") for name in _ACTIONS
                }
            other: gr.Textbox | gr.Dropdown
            if session.is_tags:
                other = gr.Textbox(label="Other tags (c), one for each word; then Enter", max_lines=1, elem_id="other")
            else:
                other = gr.Dropdown(session.names, value=None, label="Choose another (c)", elem_id="other")
            numbered = [] if session.is_tags or len(session.names) > _NUMBERED else session.names
            with gr.Row():
                choices = [
                    gr.Button(f"{name} ({n})", size="sm", elem_id=f"key-{n}") for n, name in enumerate(numbered, 1)
                ]
            write = gr.Button("Write the mended folder", variant="primary", elem_id="write")
            summary = gr.Textbox(label="Result", interactive=False, lines=2, elem_id="summary")

            def on(
                event: Callable[..., object], action: Callable[..., _Screen], *inputs: gr.Textbox | gr.Dropdown
            ) -> None:
                event(action, list(inputs), [key, card, other], show_progress="hidden", api_visibility="private")

            for name, button in buttons.items():
                on(button.click, partial(self._act, name), key)
            for name, button in zip(numbered, choices):
                on(button.click, partial(self._choose, verdict=name), key)
            on(other.submit if isinstance(other, gr.Textbox) else other.input, self._choose, key, other)
            on(blocks.load, self._screen)
            write.click(self._written, None, summary, api_visibility="private")
        return blocks

    def _act(self, action: str, key: str) -> _Screen:
        with self._lock:
            if action == "undo":
                row = self._session.undo()
                self._row = self._row if row is None else row
            elif self._is_current(key):
                [shown] = self._session.shown(np.array([self._row]))
                verdict = {"keep": shown.label, "accept": shown.suggestion, "skip": None}[action]
                if verdict is not None or action == "skip":
                    self._record(key, verdict)
            return self._screen()

    def _choose(self, key: str, verdict: str | None) -> _Screen:
        with self._lock:
            if verdict and self._is_current(key):
                try:
                    self._record(key, verdict.split() if self._session.is_tags else verdict)
                except ValueError as error:
                    return key, self._screen(str(error))[1], verdict
            return self._screen()

    def _written(self) -> str:
        with self._lock:
            try:
                return "\n".join(self._write())
            except (ValueError, OSError) as error:
                return f"Nothing was written, and the verdicts are safe. {error}"

    def _is_current(self, key: str) -> bool:
        return self._row is not None and key == self._session.key_of(self._row)

    def _record(self, key: str, verdict: Verdict | None) -> None:
        self._session.record([(key, verdict)])
        self._row = self._next_row()

    def _next_row(self) -> int | None:
        return next(map(int, self._session.next_rows(1)), None)

    def _screen(self, problem: str = "") -> _Screen:
        session = self._session
        row = None if self._row is None else session.shown(np.array([self._row]))[0]
        page = _TEMPLATES.get_template("row.html").render(
            row=row,
            similar=[] if self._row is None else session.similar(self._row),
            verified=int(session.verified.sum()),
            corrected=session.corrected,
            problem=problem,
        )
        if row is None:
            return "", page, None
        return row.key, page, " ".join(row.suggestion or []) if session.is_tags else None
