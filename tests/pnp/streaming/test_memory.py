import pytest
import torch

import pnp
from pnp.pipeline import costs
from pnp.pipeline.job import Job
from pnp.streaming import memory
from tests.pnp.rods import rods

SECOND = {"memory.max": "90000", "memory.current": "50000", "memory.stat": "anon 7\ninactive_file 2000\n"}
FIRST = {"memory.limit_in_bytes": "90000", "memory.usage_in_bytes": "50000", "memory.stat": "total_inactive_file 2000"}


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [("0::/job/step", "job", SECOND), ("0::/", "", SECOND), ("4:memory:/docker/abc", "memory", FIRST)],
)
def test_a_containers_limit_counts(line, folder, files, tmp_path):
    named = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    named |= {f"sys/fs/cgroup/job/step/{name}": text for name, text in (SECOND | {"memory.max": "max"}).items()}
    for name, text in (named | {"proc/self/cgroup": f"5:pids:/\n{line}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_memory(tmp_path) == 42000


def test_slabs_are_sized_to_the_cards_memory(monkeypatch):
    config, sizes = pnp.Config(size=600, depth=1, memory="100GB"), []
    job = Job.of(rods(), config)
    for free in (4e8, 1.1e9, 8e10):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 8e10))
        sizes.append(len(costs.slabs(job, memory.budget(config.memory, torch.device("cuda")))[0].core))
        assert costs.slab_memory(job, range(sizes[-1])) < free
    assert sizes[0] < sizes[1] < 22 == sizes[2]
