"""All four runtimes at once, as a host of containers has them."""

from harness.servers import all_under_load


def test_one_whole_system_run_shows_each_servers_handler(cbpfprof, privileged, tmp_path):
    with all_under_load(tmp_path) as handlers:
        run = cbpfprof.record("-a", "-F", 199, "-d", 4)

    for handler in handlers:
        own = run.samples.under(handler)
        assert own.total > 10, handler
        assert own.share("[truncated]") < 0.1, handler
    assert not any(sum(name in sample.names for name in handlers) > 1 for sample in run.samples)
