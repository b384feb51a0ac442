"""CUDA tensors between processes. These pass on the stand-in driver and on a GPU alike."""

import pickle
from multiprocessing.reduction import ForkingPickler

import peers
import pytest
import torch
from checks import LIMIT, MIB
from gpu_bytes import empty, filled, value_of

import snugfit

pytestmark = pytest.mark.usefixtures("clean_gpu")


@pytest.fixture(scope="module")
def lasting_peer():
    with peers.Peer() as peer:
        yield peer


@pytest.fixture
def peer(lasting_peer):
    yield lasting_peer
    lasting_peer(peers.drop_all)
    torch.cuda.ipc_collect()


@pytest.mark.parametrize("size", [1, 1000, 3 * MIB + 5, 200 * MIB])
def test_each_process_sees_what_the_other_writes(peer, size):
    before, tensor, after = filled(1000, 7), filled(size, 1), filled(1000, 7)
    figures = peer(peers.figures)
    peer(peers.keep, "x", tensor)
    assert peer(peers.read, "x") == 1
    peer(peers.write, "x", 2)
    assert [value_of(each) for each in (before, tensor, after)] == [7, 2, 7]
    assert peer(peers.figures) == figures, "a received tensor is the sender's memory"


def test_slices_of_one_tensor(peer):
    tensor = filled(4 * MIB, 1)
    peer(peers.keep, "head", tensor[:MIB])
    peer(peers.keep, "tail", tensor[MIB:])
    peer(peers.write, "tail", 2)
    assert (peer(peers.read, "head"), value_of(tensor[MIB:])) == (1, 2)


def test_a_tensor_that_was_pieced_together_on_a_full_gpu(peer):
    kept = [filled(28 * MIB, number) for number in range(8)][::2]
    pieced = filled(120 * MIB, 9)
    views = snugfit.hooks.shared_pool("cuda:0").snapshot().aliases
    assert any(view.address <= pieced.data_ptr() < view.address + view.bytes for view in views)
    peer(peers.keep, "x", pieced)
    assert peer(peers.read, "x") == 9
    peer(peers.write, "x", 10)
    assert [value_of(tensor) for tensor in (*kept, pieced)] == [0, 2, 4, 6, 10]


def test_the_receiver_waits_for_queued_writes(peer, stall):
    source, tensor = filled(MIB, 2), filled(MIB, 1)
    stall(torch.cuda.current_stream())
    tensor.copy_(source)
    peer(peers.keep, "x", tensor)
    assert peer(peers.read, "x") == 2


def test_a_dropped_tensor_stays_for_its_receiver_and_no_longer(peer):
    peer(peers.keep, "x", filled(150 * MIB, 1))
    for size in (30, 100, 60):
        filled(size * MIB, 7)
        torch.cuda.empty_cache()
    with pytest.raises(torch.OutOfMemoryError):
        empty(150 * MIB)
    assert peer(peers.read, "x") == 1
    peer(peers.drop_all)
    assert value_of(filled(LIMIT - 16 * MIB, 3)) == 3


def test_a_sender_does_not_grow(peer):
    torch.cuda.reset_peak_memory_stats()
    for value in range(12):
        assert peer(value_of, filled(16 * MIB, value)) == value
    assert torch.cuda.max_memory_reserved() <= 48 * MIB


def test_weights_reach_another_process(peer):
    for _ in range(2):
        state = {name: t.cuda() for name, t in torch.nn.Linear(1024, 1024).state_dict().items()}
        peer(peers.load_weights, state)
        torch.testing.assert_close(peer(peers.weights), state, check_device=False, rtol=0, atol=0)
    del state
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == 0


def test_a_loader_may_return_cuda_tensors():
    loader = torch.utils.data.DataLoader(
        peers.OnTheGpu(),
        batch_size=None,
        num_workers=1,
        multiprocessing_context="spawn",
        timeout=peers.PATIENCE,
    )
    # Together they pass the worker's limit. The last are read before the worker has ended.
    assert [value_of(batch) for batch in loader] == list(range(40))


def test_a_killed_receiver_leaks_nothing():
    free_bytes = torch.cuda.mem_get_info()[0]
    with peers.Peer() as peer:
        peer(peers.keep, "x", filled(150 * MIB, 1))
        peer.kill()
    assert value_of(filled(LIMIT - 16 * MIB, 3)) == 3
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 0
    assert torch.cuda.mem_get_info()[0] >= free_bytes - 16 * MIB


def test_a_dead_sender_is_named_and_what_was_received_stays():
    with peers.Peer() as peer:
        received = pickle.loads(peer(peers.pickled, 8 * MIB, 4))
        late = peer(peers.pickled, MIB, 5)
        peer.kill()
    with pytest.raises(RuntimeError, match=rf"snugfit: .*process {peer.process.pid}"):
        pickle.loads(late)
    assert value_of(received) == 4


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_cannot_be_opened_on_another_gpu(peer):
    tensor = filled(MIB, 1)
    rebuild, arguments = torch.multiprocessing.reductions.reduce_tensor(tensor)
    on_the_second = (*arguments[:6], 1, *arguments[7:])
    with pytest.raises(RuntimeError, match=r"snugfit: .*GPU-"):
        peer(rebuild, *on_the_second)
    del tensor
    assert torch.cuda.memory_allocated() == 0, "the sender should not wait for that receiver"


def test_what_cannot_be_sent_raises_in_the_sender_or_else_in_the_receiver():
    foreign = torch.from_dlpack(snugfit.Pool("cuda:0").allocate(MIB))
    with pytest.raises(RuntimeError, match="send a clone"):
        ForkingPickler.dumps(foreign)

    queue = torch.multiprocessing.get_context("spawn").Queue()
    with pytest.warns(UserWarning, match="cannot send"):
        queue.put(foreign)
        with pytest.raises(RuntimeError, match=r"could not export it: .*send a clone"):
            queue.get(timeout=peers.PATIENCE)
    queue.put("next")
    assert queue.get(timeout=peers.PATIENCE) == "next"


def test_a_tensor_of_pytorchs_own_allocator(peer):
    pool = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(MIB, 1)
    peer(peers.keep, "x", tensor)
    peer(peers.write, "x", 2)
    assert value_of(tensor) == 2


def test_a_group_stays_awake_for_its_receivers(peer):
    with snugfit.torch.group("sent") as group:
        tensor = filled(8 * MIB, 1)
    peer(peers.keep, "x", tensor)
    with pytest.raises(RuntimeError, match="another process"):
        group.sleep(keep_contents=False)
    assert peer(peers.read, "x") == 1
    peer(peers.drop_all)
    group.sleep()
    with pytest.raises(RuntimeError, match="asleep"):
        ForkingPickler.dumps(tensor)
    group.wake()
    assert peer(value_of, tensor) == 1
