"""Probes each provider in the server's settings, and lists what a role can be bound to."""

from argparse import ArgumentParser, Namespace

from interlock.v1.provider_pb2 import Provider
from interlock_cli.connection import create_client
from interlock_cli.deliveries.render import print_indented
from interlock_cli.render import labels
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import Span, err, out


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock providers` to `parser`, and sets its handler."""
    parser.set_defaults(run=_list_providers)


def _list_providers(args: Namespace) -> ExitCode:
    with create_client() as client:
        providers = client.providers()
    for provider in providers:
        if args.json:
            out.write_json(provider)
        else:
            _print_provider(provider)
    if not (providers or args.json):
        err.write_line(
            "There are no providers. Add [providers.NAME] to settings.toml, and restart the server."
        )
    return ExitCode.SUCCESS


def _print_provider(provider: Provider) -> None:
    state: Span = ("available", "green") if provider.available else ("unavailable", "red")
    out.write_line(*labels.join_spans((provider.name, "bold"), state, (provider.protocol, "dim")))
    print_indented(provider.guidance)
    fields = [
        ("Machine", provider.machine),
        ("Version", provider.version),
        ("Can", ", ".join(provider.capabilities)),
        *(("Model", model) for model in provider.models),
    ]
    out.write_fields(fields, indent="  ")
