"""More programs like those of programs.py, about reading a non-blocking download."""

import torch

import hostwait
from hostwait.simulator import finish_queued_work
from simulator.programs import batches, program


def download(model):
    return model[0].weight.detach().to("cpu", non_blocking=True)


@program
def download_read_at_once(model):
    host = download(model)
    host.tolist()  # read-before-ready
    print(host[0])  # read-before-ready
    host.view(-1).sum()  # read-before-ready
    host.numpy()  # read-before-ready
    host += 1  # read-before-ready


@program
def download_that_wins_the_race(model):
    host = download(model)
    hostwait.host_work(100)
    host.sum()  # read-before-ready


@program
def waiting_for_the_wrong_thing(model):
    early = torch.cuda.current_stream().record_event()
    with torch.cuda.stream(torch.cuda.Stream()):
        host = download(model)
    early.synchronize()
    model[0].bias.sum().item()
    host.sum()  # read-before-ready


@program
def downloads_properly_awaited(model):
    def poll():
        event = torch.cuda.current_stream().record_event()
        while not event.query():
            pass

    for wait in (
        torch.cuda.synchronize,
        torch.cuda.current_stream().synchronize,
        lambda: torch.cuda.current_stream().record_event().synchronize(),
        lambda: model[0].bias.sum().item(),
        poll,
        finish_queued_work,
    ):
        host = download(model)
        assert (host.shape, len(host), host.is_pinned()) == ((3, 3), 3, True)
        row = host.detach()[0]
        wait()
        row.sum()


@program
def side_stream_joined_before_the_wait(model):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        host = download(model)
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.current_stream().synchronize()
    host.sum()


@program
def download_uploaded_again(model):
    download(model).to("cuda", non_blocking=True)


@program
def logging_one_step_late(model):
    slots, events = torch.empty(2, pin_memory=True), [torch.cuda.Event(), torch.cuda.Event()]
    for step, (x, _) in enumerate(batches()):
        slots[step % 2].copy_(x.sum(), non_blocking=True)
        events[step % 2].record()
        events[1 - step % 2].synchronize()
        slots[1 - step % 2].item()
