"""Between arrays and clips, for the scripts that the tests run in VapourSynth's Python."""

import numpy as np
import vapoursynth as vs

core = vs.core


def clip_of(planes, format, **properties):
    """`planes` holds an array of frames x height x width for each plane."""
    length, height, width = planes[0].shape
    blank = core.std.BlankClip(width=width, height=height, length=length, format=format)

    def fill(n, f):
        frame = f.copy()
        for index, plane in enumerate(planes):
            np.asarray(frame[index])[...] = plane[n]
        frame.props.update(properties)
        return frame

    return core.std.ModifyFrame(blank, blank, fill)


def planes_of(clip):
    frames = [[np.array(plane) for plane in frame] for frame in clip.frames(prefetch=4)]
    return [np.stack(plane) for plane in zip(*frames)]


def failure(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except vs.Error as error:
        return str(error)
    return "no failure"
