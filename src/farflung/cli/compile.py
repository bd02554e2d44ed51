from farflung._util import kernel_cache, progress
from farflung.cli.terminal import long_running, say
from farflung.model.warm_up import warm_up


@long_running
def compile() -> None:
    progress.listener.set(None)
    warm_up()
    if kernel_cache.failed_writes:
        raise kernel_cache.failed_writes[0]
    say(f"The code for this processor is in {kernel_cache.writable_root() or kernel_cache.usual_root()}")
