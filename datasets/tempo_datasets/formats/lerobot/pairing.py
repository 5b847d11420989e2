"""Which frames of a video belong to each row of its episodes.

Timestamps are often a real clock's and clips' bounds are often stale, so counts decide. An episode whose
frames are not certain gets the reason instead.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tempo_datasets.formats.lerobot.layout import Clip
from tempo_datasets.formats.playback import Film

ON_TIME = 0.1  # of a period between frames
SPARE = 2  # frames that a recorder may add after the last row


class Steps(NamedTuple):
    """An episode's rows, as its table has them."""

    clip: Clip
    seconds: np.ndarray
    counts: np.ndarray  # each row's frame_index


def paired(film: Film, episodes: Sequence[Steps], fps: float) -> list[np.ndarray | str]:
    """`episodes` are all those that the listing puts in this video, by their numbers."""
    order = sorted(range(len(episodes)), key=lambda one: episodes[one].clip.start)
    spans = _spans(film, [episodes[one] for one in order], order == sorted(order), fps)
    found = {
        place: "the bounds of its clip do not fit the video"
        if span is None
        else _rows(film, span, episodes[place], fps)
        for place, span in zip(order, spans, strict=True)
    }
    return [found[place] for place in range(len(episodes))]


def _spans(film: Film, episodes: list[Steps], in_order: bool, fps: float) -> Sequence[range | None]:
    total, clips = len(film.seconds), [one.clip for one in episodes]
    if len(clips) == 1 and not clips[0].start and clips[0].end is None:
        return [range(total)]
    # Past the last frame the count goes on, so that a bound beyond the video shows.
    edges = np.append(film.seconds, film.seconds[-1:] + np.arange(1, 3) / fps) + 0.5 / fps
    firsts = [int(edges.searchsorted(one.start)) for one in clips]
    stated = [
        range(first, after if clip.end is None else int(edges.searchsorted(clip.end)))
        for clip, first, after in zip(clips, firsts, [*firsts[1:], total], strict=True)
    ]
    counted = [
        range(*pair) for pair in pairwise(accumulate((len(one.seconds) for one in episodes), initial=0))
    ]
    joins = [
        (before.stop, after.start) for before, after in pairwise([range(0), *stated, range(total, total)])
    ]
    tiled = all(stop == start for stop, start in joins)
    if counted[-1].stop == total:
        if tiled:  # the bounds are then as credible as the counts, so both must agree
            return [ours if ours == theirs else None for ours, theirs in zip(counted, stated, strict=True)]
        return counted if in_order else [None] * len(clips)
    fits = all(stop <= start for stop, start in joins)
    # Frames to spare at the end may belong to any episode, unless each clip begins as a recording of its own.
    if fits and stated == counted:
        fits = len(clips) == 1 or {*firsts, stated[-1].stop} <= set(film.keys.tolist())
    return stated if fits else [None] * len(clips)


def _rows(film: Film, span: range, steps: Steps, fps: float) -> np.ndarray | str:
    if len(span) == (rows := len(steps.seconds)):
        return np.array(span)
    if len(span) > rows and span.start in film.keys:
        # Rows were dropped, or the camera ran faster. Timestamps must then hit frames, up to the clip's end.
        times = film.seconds[span.start : span.stop] - film.seconds[span.start]
        picks = times.searchsorted(steps.seconds - ON_TIME / fps).clip(max=len(times) - 1)
        errors = np.abs([times[picks] - steps.seconds, steps.counts / fps - steps.seconds]) * fps
        if (
            errors.max() <= ON_TIME
            and (np.diff(picks) > 0).all()
            and (times[-1] - steps.seconds[-1]) * fps < SPARE + ON_TIME
        ):
            return span.start + picks
    return f"it has {rows:,} rows and {len(span):,} frames"
