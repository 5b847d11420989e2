"""Asking the Hugging Face Hub for a file, with a quick answer when it cannot be reached."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tempo_datasets.errors import InputError
from tempo_datasets.files import NO_ROOM

ANSWER_SECONDS = 5
BUSY = (429, 500, 502, 503, 504)


@contextmanager
def answering(url: str, what: str, otherwise: str) -> Iterator[int]:
    """Yields the size of the file at `url`, or 0 if the Hub is busy.

    A download alone would retry at length where there is no network. A busy Hub is left to it.
    """
    from huggingface_hub import get_hf_file_metadata

    try:
        try:
            size = get_hf_file_metadata(url, timeout=ANSWER_SECONDS).size or 0
        except Exception as error:  # their kinds change with the Hub client's HTTP library
            if status_of(error) not in BUSY:
                raise
            size = 0
        yield size
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Could not download {what} from {url}: {cause_of(error)}, or {otherwise}."
        ) from error


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, which the client may have wrapped in another."""
    return (
        None
        if error is None
        else (getattr(getattr(error, "response", None), "status_code", None) or status_of(error.__cause__))
    )


def cause_of(error: Exception) -> str:
    """What went wrong with a request, and what to do."""
    if isinstance(error, OSError) and error.errno in (*NO_ROOM, errno.EACCES, errno.EROFS):
        return f"{error.strerror}. Set TEMPO_HOME and HF_HOME to another disk"
    if (status := status_of(error)) is None:
        return f"{type(error).__name__}. Check the network and HF_HUB_OFFLINE"
    fixes = {401: "Set HF_TOKEN to a token with access to it", 404: "Check the name"}
    return f"the Hub answered {status}. {fixes.get(401 if status == 403 else status, 'Try again later')}"
