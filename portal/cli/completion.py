import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell's script for completing commands and job ids.

    \b
    In ~/.bashrc:                    eval "$(gpuyard completion bash)"
    In ~/.zshrc, after compinit:     eval "$(gpuyard completion zsh)"
    In ~/.config/fish/config.fish:   gpuyard completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(ctx.find_root().command, {}, "gpuyard", "_GPUYARD_COMPLETE").source())
