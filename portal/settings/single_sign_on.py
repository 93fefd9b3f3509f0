"""Signing in through an OpenID Connect provider."""

from functools import partial

from portal.accounts.single_sign_on import options as sso
from portal.options import read

OIDC_ISSUER = read(
    "GPUYARD_OIDC_ISSUER",
    sso.issuer,
    "",
    "The provider's issuer address. Setting it turns [single sign-on](single-sign-on.md) on",
)
_needed = partial(sso.needed, bool(OIDC_ISSUER))
OIDC_CLIENT_ID = read("GPUYARD_OIDC_CLIENT_ID", _needed, "", "The portal's id at the provider")
OIDC_CLIENT_SECRET = read("GPUYARD_OIDC_CLIENT_SECRET", _needed, "", "Its secret there")
OIDC_ADMINS = read(
    "GPUYARD_OIDC_ADMINS",
    sso.groups,
    "",
    "Groups whose people are admins, separated by `;`. If unset, admins are made in the portal",
)
OIDC_TEAMS = read(
    "GPUYARD_OIDC_TEAMS",
    partial(sso.team_rules, bool(OIDC_ISSUER and not OIDC_ADMINS)),
    "",
    "Which [group gives which team](single-sign-on.md#groups-and-teams), as in "
    "`ml-vision=vision; ml-vision-leads=vision:lead`",
)
OIDC_SCOPES = read(
    "GPUYARD_OIDC_SCOPES",
    sso.scopes,
    "openid profile email",
    "What to ask the provider for. Some give groups only to the scope `groups`",
)
OIDC_NAME_CLAIM = read(
    "GPUYARD_OIDC_NAME_CLAIM", str, "preferred_username", "The claim that names a new account"
)
OIDC_GROUPS_CLAIM = read(
    "GPUYARD_OIDC_GROUPS_CLAIM", str, "groups", "The claim that lists a person's groups"
)
OIDC_SESSION_SECONDS = read(
    "GPUYARD_OIDC_SESSION",
    sso.lifetime,
    "12h",
    "How long a sign-in lasts before the provider is asked again",
)
OIDC_TOKEN_SECONDS = read(
    "GPUYARD_OIDC_TOKEN_TIME",
    sso.lifetime,
    "30d",
    "How long after someone's last sign-in their [tokens](single-sign-on.md#when-someone-leaves) "
    "keep working",
)
