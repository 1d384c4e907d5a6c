"""`ServerWriter`: texts from a server that speaks OpenAI's chat API, such as vLLM, TGI or llama.cpp."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from hf_selection.data.digests import digest
from hf_selection.data.extras import require_extra
from hf_selection.data.progress import progress_bar
from hf_selection.data.stored import public_name
from hf_selection.models.chat import Prompt, as_chat
from hf_selection.runtime import cache

logger = logging.getLogger(__name__)
_TOO_LONG = ("context", "too long", "maximum", "max_new_tokens")  # how the servers word it


class ServerWriter:
    """A function from prompts to texts, for `augment_with_generated`. It needs the extra "server".

    A request that meets a rate limit, a server error or a timeout is tried again, after a growing wait or the one that
    the server asks for. A job that is interrupted goes on with the replies that it had.

    Args:
        url: The server's base address, such as "http://localhost:8000/v1". Nothing is sent elsewhere, and the address
            is not recorded.
        model: The name under which it serves the model.
        concurrency: The requests in flight.
        key_variable: The environment variable that holds the key, if the server wants one. It is not OpenAI's own by
            default, so that no key goes to another's server unasked.
        timeout: For each request, in seconds.
        retries: For each request.
        options: For each request, such as `temperature` or `max_tokens`.

    Raises:
        ImportError: The extra is not installed.
        ValueError: The address is none.
    """

    def __init__(
        self,
        url: str,
        model: str,
        *,
        concurrency: int = 64,
        key_variable: str = "HF_SELECTION_API_KEY",
        timeout: float = 600,
        retries: int = 6,
        **options: object,
    ) -> None:
        require_extra("openai", "server")
        if urlsplit(url).scheme not in ("http", "https") or concurrency < 1:
            raise ValueError(
                "Give the server as an address such as http://localhost:8000/v1, and `concurrency` from 1."
            )
        self.name = public_name(model)
        self._url = url
        self._model = model
        self._concurrency = concurrency
        self._key_variable = key_variable
        self._timeout = timeout
        self._retries = retries
        self._options = options

    def __call__(self, prompts: Sequence[Prompt]) -> list[str]:
        """A reply for each text or list of messages. It is empty where the prompt or the reply did not fit.

        Raises:
            OSError: The server refused a request, or still failed after all retries.
        """
        import openai

        names = _names_of(prompts)
        key = os.environ.get(self._key_variable) or "none"
        client = openai.OpenAI(base_url=self._url, api_key=key, timeout=self._timeout, max_retries=self._retries)
        with client, cache.job(), progress_bar("Asking the server", len(prompts)) as bar:
            saved = cache.Progress.in_cache("replies", digest(self._url, self._model, self._options))

            def ask(prompt: Prompt) -> str:
                try:
                    reply = client.post(
                        "/chat/completions",
                        body={"model": self._model, "messages": as_chat(prompt), **self._options},
                        cast_to=openai.types.chat.ChatCompletion,
                    )
                except openai.APIError as error:
                    is_refusal = getattr(error, "status_code", 0) in (400, 413, 422)
                    if is_refusal and any(words in error.message.lower() for words in _TOO_LONG):
                        return ""
                    words = error.message.replace(key, "(the key)") if key != "none" else error.message
                    raise OSError(f"The server failed: {words} The same job goes on with the replies so far.") from None
                choices = getattr(reply, "choices", None)
                if not choices or choices[0].finish_reason == "length":
                    return ""
                return choices[0].message.content or ""

            def reply_to(number: int) -> str:
                stored = saved.load(names[number])
                text = stored.decode() if stored else ask(prompts[number])
                if text and not stored:
                    saved.save(names[number], text.encode())
                bar.update()
                return text

            with ThreadPoolExecutor(self._concurrency) as pool:
                texts = list(pool.map(reply_to, range(len(prompts))))
        if "" in texts:
            logger.warning(
                "%d of %d replies were empty, or did not fit the server's limits.", texts.count(""), len(texts)
            )
        return texts


def _names_of(prompts: Sequence[Prompt]) -> list[str]:
    """For the saved replies. A prompt that is asked again gets another reply."""
    asked: Counter[str] = Counter()
    names = []
    for name in map(digest, prompts):
        asked[name] += 1
        names.append(f"{name}-{asked[name]}")
    return names
