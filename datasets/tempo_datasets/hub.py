"""Asking the Hugging Face Hub for a file, with a quick answer when it cannot be reached."""

from collections.abc import Iterator
from contextlib import contextmanager

from tempo_datasets.errors import InputError

ANSWER_SECONDS = 5


@contextmanager
def answering(url: str, what: str, otherwise: str) -> Iterator[int]:
    """Yields the size of the file at `url`. A download alone would retry at length."""
    from huggingface_hub import get_hf_file_metadata

    try:
        yield get_hf_file_metadata(url, timeout=ANSWER_SECONDS).size or 0
    except InputError:
        raise
    except Exception as error:  # their kinds change with the Hub client's HTTP library
        raise InputError(
            f"Could not download {what} from {url} ({type(error).__name__}). "
            f"Check the network and HF_HUB_OFFLINE, or {otherwise}."
        ) from error
