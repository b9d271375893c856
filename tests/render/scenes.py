"""Builds traces by hand, so that pictures can be tested without torch."""

from hostwait.render.timeline.display import Timeline
from hostwait.trace.records import HostWork, Launch, Site, Wait, WaitKind


class Scene:
    """A host that launches onto in-order streams. Times are in microseconds."""

    def __init__(self, start=0.0, file="Cell In[1]"):
        self.trace = Timeline(start=start, end=start)
        self.file = file
        self.free = {}

    def launch(self, op, length, stream=0, device=0, is_copy=False):
        host_start = self.trace.end
        self.trace.end += 12
        start = max(self.trace.end, self.free.get((device, stream), 0))
        self.free[device, stream] = start + length
        times = host_start, self.trace.end, start, start + length
        self.trace.launches.append(Launch(op, device, stream, is_copy, *times))
        return self

    def work(self, label, length):
        self.trace.host_work.append(HostWork(label, self.trace.end, self.trace.end + length))
        self.trace.end += length
        return self

    def read(self, line, source):
        self.launch("aten._to_copy.default", 2, is_copy=True)
        start, self.trace.end = self.trace.end, self.free[0, 0] + 12
        site = Site(self.file, line, source)
        advice = "It copies a value to the host.", "Keep it as a tensor."
        wait = Wait(WaitKind.SCALAR_READ, "aten.item", site, start, self.trace.end, *advice)
        self.trace.waits.append(wait)
        return self


def training(steps=3, reads=True, **options):
    scene = Scene(**options)
    for _ in range(steps):
        scene.work("load batch", 2000).launch("forward", 1200).launch("backward", 1900)
        if reads:
            scene.read(4, "total += loss.item()")
    return scene.trace if reads else scene.read(5, "print(total)").trace
