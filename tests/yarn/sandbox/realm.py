"""A Kerberos realm of the sandbox's own, on MIT's KDC."""

import os
import secrets
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

from tests.sandboxing.daemon import Daemon
from tests.sandboxing.errors import SandboxError

NAME = "SANDBOX.TEST"
PROGRAMS = ("kdb5_util", "kadmin.local", "krb5kdc")

# The daemons are addressed by number, which no name server may turn into something else.
CONFIGURATION = """\
[libdefaults]
  default_realm = {name}
  dns_canonicalize_hostname = false
  dns_lookup_kdc = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
[realms]
  {name} = {{
    kdc = {address}
    kdc_listen = {address}
    kdc_tcp_listen = {address}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
    default_principal_flags = +preauth
  }}
[logging]
  kdc = STDERR
"""


def missing_for_kerberos() -> str | None:
    if not all(map(_program, PROGRAMS)) or not find_spec("gssapi"):
        packages = "krb5-kdc, krb5-admin-server, libkrb5-dev and gcc"
        return f"A secure sandbox needs MIT Kerberos: on Debian, {packages}"
    return None


def _program(name: str) -> str:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin") or ""


class Realm:
    """Its principals last from one start to the next."""

    def __init__(self, folder: Path, address: str) -> None:
        if missing := missing_for_kerberos():
            raise SandboxError(f"{missing}.")
        self.folder, self.configuration = folder, folder / "krb5.conf"
        folder.mkdir(mode=0o700, exist_ok=True)
        self.configuration.write_text(
            CONFIGURATION.format(name=NAME, address=address, folder=folder)
        )
        self._variables = dict.fromkeys(
            ["KRB5_CONFIG", "KRB5_KDC_PROFILE"], str(self.configuration)
        )
        if not (folder / "stash").exists():
            self._run("kdb5_util", "create", "-s", "-P", secrets.token_hex(16))

    def keytab(self, name: str, *principals: str, ticket_seconds: int = 36000) -> Path:
        """Made once, for `principals` or else for the principal `name`."""
        keytab = self.folder / f"{name}.keytab"
        for principal in () if keytab.exists() else principals or [name]:
            self._run(
                "kadmin.local", "addprinc", "-randkey", "-maxlife", f"{ticket_seconds}s", principal
            )
            self.export(principal, keytab)
        return keytab

    def export(self, principal: str, keytab: Path) -> None:
        """This changes the principal's key."""
        self._run("kadmin.local", "ktadd", "-k", str(keytab), principal)

    def serve(self, log: Path) -> Daemon:
        return Daemon([_program("krb5kdc"), "-n"], self._variables, log)

    def _run(self, program: str, *arguments: str) -> None:
        command = [_program(program), *arguments]
        done = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"`{program}` failed:\n{done.stderr}")
