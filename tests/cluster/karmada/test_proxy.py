"""Karmada's cluster proxy, with the commands in docs/karmada.md."""

from rig.chart import manual
from rig.members import join_push
from rig.shell import refusal, script, until

MEMBER, TEAM = "proxied", "proxy-team"
PROXY = f"/apis/cluster.karmada.io/v1alpha1/clusters/{MEMBER}/proxy"


def test_one_binding_opens_the_proxy_to_one_user_and_not_to_its_namespace(fleet, member, request, tmp_path):
    proxied = member(MEMBER)
    join_push(fleet, proxied)
    proxied.kube(f"create rolebinding team --clusterrole view --group brevet:namespace:{TEAM}")
    bindings = f"brevet-proxied-group:{TEAM} proxy-{MEMBER}:ci"
    request.addfinalizer(lambda: fleet.karmada(f"delete clusterrolebinding {bindings} --ignore-not-found"))
    ci, colleague = (
        fleet.karmada.with_token(fleet.token(f"{TEAM}/deployer", name, TEAM), tmp_path / name)
        for name in ("ci", "colleague")
    )

    def read(user, namespace="default"):
        return user(f"get --raw {PROXY}/api/v1/namespaces/{namespace}/serviceaccounts")

    for_the_group, for_the_user = (
        block.replace("member1", MEMBER).replace("team-a", TEAM) for block in manual("karmada.md", "The cluster proxy")
    )
    script(for_the_user)
    until("the member refuses the group", lambda: 'cannot impersonate resource "groups"' in refusal(lambda: read(ci)))

    script(for_the_group)
    assert "ServiceAccountList" in until("the user gets through", lambda: read(ci))
    assert 'User "corp:ci" cannot list' in refusal(lambda: read(ci, "kube-system"))
    assert 'cannot get resource "clusters/proxy"' in refusal(lambda: read(colleague))
