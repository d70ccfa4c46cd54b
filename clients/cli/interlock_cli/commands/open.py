"""Opens the console in a browser, with a link that signs in once and lasts five minutes."""

import webbrowser
from argparse import ArgumentParser, Namespace

from interlock.errors import InterlockError, Reason, RequestError
from interlock.home import SERVER_FILE, find_home, read_address
from interlock_cli.connection import create_client, read_caller_token
from interlock_cli.render.errors import ExitCode
from interlock_cli.render.terminal import out
from interlock_host.admin.login_codes import create_login_link, create_redirect_page


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the arguments of `interlock open` to `parser`, and sets its handler."""
    parser.add_argument("--print", action="store_true", help="only print the link, as it does in a pipe")
    parser.set_defaults(run=_open_console)


def _open_console(args: Namespace) -> ExitCode:
    home = find_home()
    web_url = read_address(home / SERVER_FILE, "web")
    _require_reviewer_token()
    link = create_login_link(home, web_url, read_caller_token())
    if args.json:
        out.write_json({"link": link})
        return ExitCode.SUCCESS
    out.write_line(link)
    out.flush()
    if out.is_terminal and not args.print:
        webbrowser.open(create_redirect_page(home, link))
    return ExitCode.SUCCESS


def _require_reviewer_token() -> None:
    with create_client() as client:
        try:
            client.grants()
        except InterlockError as error:
            if not error.has_reason(Reason.PERMISSION_DENIED):
                raise
            message = "The console is for reviewers. Unset INTERLOCK_TOKEN to open it as the operator."
            raise RequestError(Reason.PERMISSION_DENIED, message) from None
