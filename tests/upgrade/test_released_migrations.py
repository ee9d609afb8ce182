"""Installations have run these files already, so an edit would reach only new ones."""

import hashlib

import pytest

from tests.support.database import ROOT

RELEASED = {
    "console/migrations/0001_initial.py": "d76e9918e86c50b89d838fd2550ec819",
    "loops/audit/migrations/0001_initial.py": "81579ea7f94dccdba25609d1bfd48977",
    "loops/evals/migrations/0001_initial.py": "cbb472e220d27a1a64c45c64ab33b7b1",
    "loops/ingest/migrations/0001_recordings.py": "f7be6463ba77db756e44672e9e945ff7",
    "loops/insight/migrations/0001_initial.py": "aec762f3b1790c61c82086ef54803ba1",
    "loops/insight/migrations/0002_search_words.py": "ecddf29ffec97276bf2cb7d194acfaa4",
    "loops/insight/migrations/0003_times_and_sub_agents.py": "c62bcf03952fba1e8ab8cd26176332a5",
    "loops/insight/migrations/0004_count_again.py": "2f849d0007751796304b011109790fac",
    "loops/insight/migrations/0005_compress_passages.py": "20afe0d39651d77e75d75e2a9f499e0d",
    "loops/migrations/0001_initial.py": "f5f71c850d743d8615389ca63a163554",
    "loops/migrations/0002_plainer_names.py": "b14d9860c60151c765fc5ea4ef78f1ec",
    "loops/migrations/0003_account_groups.py": "cc53c85f9ed85856323182177ec8f970",
    "loops/migrations/0004_external_agents.py": "4f84b5ad27de840f52205597f9e0ee9e",
    "loops/migrations/0005_eval_forks.py": "aa0766bbf1ff584d400a7b49a54faa8a",
    "loops/migrations/0006_worker_tools.py": "043810ced7edd77680ae17accb30e190",
    "loops/migrations/0007_policy.py": "ea46dccd4edcb34acdb556cab5a71af3",
    "loops/migrations/0008_waiting_messages_and_pictures.py": "2beee23ea7705f7b93d3ebc1c46e0f03",
    "loops/migrations/0009_audit_filters.py": "44e20ea85f2ac4f9cce934c0a6cecffc",
    "loops/migrations/0010_gate_calls.py": "9a29db54e470705b05633c69961f4d25",
    "loops/migrations/0011_recordings.py": "50890e722a893ac522f531ef1d946430",
    "loops/migrations/0012_audit_indexes.py": "83b9d2f5422284343b8322c91dc9db41",
    "loops/migrations/0013_index_stop_reason_and_origin.py": "ace8c09bc1087635f5383c00c42e7a9e",
    "loops/outbox/migrations/0001_initial.py": "f174feab779c73a26da8d733f0a1f144",
    "loops/outbox/migrations/0002_policy_events.py": "06917b55f1ea984bac12c1e9c9a71bd8",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_migration_is_unchanged(path):
    digest = hashlib.sha256((ROOT / path).read_text(encoding="utf-8").encode()).hexdigest()
    assert digest[:32] == RELEASED[path], "Put the change in a new migration."
