from jobs.engines.eviction import to_evict


def test_the_least_recently_used_go_until_the_rest_fit_but_none_that_a_job_needs():
    sizes = {"new.tree": 4, "needed.tree": 4, "old.tar.gz": 4, "older": 4}
    last_use = {"new": 3, "needed": None, "old": 2, "older": 1}.get

    assert list(to_evict(sizes, 16, last_use)) == []
    assert list(to_evict(sizes, 8, last_use)) == ["older", "old.tar.gz"]
    assert list(to_evict(sizes, 0, last_use)) == ["older", "old.tar.gz", "new.tree"]
