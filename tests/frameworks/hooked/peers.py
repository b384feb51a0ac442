"""A second process, on snugfit too, that runs the functions it is sent."""

import gc
from multiprocessing.reduction import ForkingPickler

import torch
from gpu_bytes import filled, value_of

PATIENCE = 120
kept = {}


class Peer:
    def __init__(self):
        context = torch.multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self._pipe.send((function, arguments))
        assert self._pipe.poll(PATIENCE), "the peer does not answer"
        failure, result = self._pipe.recv()
        if failure:
            raise result
        return result

    def kill(self):
        self.process.kill()
        self.process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.close()
        self.process.join(PATIENCE)


def serve(pipe):
    while True:
        try:
            pipe.send((False, obey(*pipe.recv())))
        except EOFError:
            return drop_all()
        except RuntimeError as error:
            pipe.send((True, error))


def obey(function, arguments):
    return function(*arguments)


def keep(name, tensor):
    kept[name] = tensor


def read(name):
    return value_of(kept[name])


def write(name, value):
    kept[name].copy_(torch.full(kept[name].shape, value, dtype=torch.uint8))
    torch.cuda.synchronize()


def drop_all():
    kept.clear()
    gc.collect()


def load_weights(state):
    kept["model"] = model = torch.nn.Linear(1024, 1024, device="meta").to_empty(device="cuda")
    model.load_state_dict(state)
    torch.cuda.synchronize()


def weights():
    return {name: tensor.cpu() for name, tensor in kept["model"].state_dict().items()}


def pickled(size, value):
    """As RL trainers send weights: by hand, over a channel of their own."""
    kept["sent"] = filled(size, value)
    return bytes(ForkingPickler.dumps(kept["sent"]))


def figures():
    return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()


class OnTheGpu(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return filled(16 << 20, index)
