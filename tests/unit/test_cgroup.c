#include "checks.h"
#include "process/cgroup.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OUTER "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define UID "1b2c3d4e-0000-1111-2222-abcdefabcdef"
#define UID_ "1b2c3d4e_0000_1111_2222_abcdefabcdef"
#define HASH "00112233445566778899aabbccddeeff"

TEST(each_runtimes_path_gives_its_unit_container_and_pod)
{
    static const struct {
        const char *path, *unit, *id, *uid;
    } cases[] = {
        {"", "", "", ""},
        {"/", "", "", ""},
        {"/system.slice", "", "", ""},
        {"/system.slice/nginx.service/workers", "nginx.service", "", ""},
        {"/system.slice/_cpu.service", "cpu.service", "", ""},
        {"/user.slice/user@0.service/app.slice/a.scope", "a.scope", "", ""},
        {"/docker/" ID, "", ID, ""},
        {"/docker/" ID "/init", "", ID, ""},
        {"/docker/" OUTER "/docker/" ID, "", ID, ""},
        {"/system.slice/docker-" ID ".scope", "docker-" ID ".scope", ID, ""},
        {"/system.slice/nerdctl-" ID ".scope", "nerdctl-" ID ".scope", ID, ""},
        {"/libpod_parent/libpod-" ID, "", ID, ""},
        {"/machine.slice/libpod-" ID ".scope/container", "libpod-" ID ".scope", ID, ""},
        {"/system.slice/db.service/libpod-payload-" ID, "db.service", ID, ""},
        {"/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope", "", ""},
        {"/kubepods/burstable/pod" UID, "", "", UID},
        {"/kubepods/burstable/pod" UID "/" ID, "", ID, UID},
        {"/kubepods/pod" UID "/crio-" ID, "", ID, UID},
        {"/kubepods/pod" UID "/crio-conmon-" ID, "", "", UID},
        {"/kubepods/pod" HASH "/" ID, "", ID, HASH},
        {"/kubepods.slice/kubepods-pod" UID_ ".slice/cri-containerd-" ID ".scope",
         "cri-containerd-" ID ".scope", ID, UID},
        {"/containerd.service/kubepods-burstable-pod" UID_ ".slice:cri-containerd:" ID,
         "containerd.service", ID, UID},
        {"/docker/" OUTER "/kubelet.slice/kubelet-kubepods-pod" UID_ ".slice/" ID, "", ID, UID},
        {"/a/0" ID, "", "", ""},
        {"/a/" ID "0", "", "", ""},
        {"/a/" HASH, "", "", ""},
        {"/tripod" UID, "", "", ""},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *unit = cgroup_systemd_unit(cases[i].path);
        char id[CONTAINER_ID_DIGITS + 1];
        char uid[POD_UID_MAX_CHARS + 1];

        assert_string_equal(unit ? unit : "", cases[i].unit);
        assert_string_equal(cgroup_container_id(cases[i].path, id) ? id : "", cases[i].id);
        assert_string_equal(cgroup_pod_uid(cases[i].path, uid) ? uid : "", cases[i].uid);
    }
}

TEST(a_nested_container_is_in_both)
{
    const char *path = "/docker/" OUTER "/docker/" ID;

    assert_true(cgroup_is_in_container(path, "0123456789ab"));
    assert_true(cgroup_is_in_container(path, OUTER));
    assert_false(cgroup_is_in_container(path, "123456789abc"));
}

static void assert_path(const char *names, size_t len, const char *expected)
{
    AUTO_FREE char *path = cgroup_path_from_names((struct span){(const uint8_t *)names, len});

    assert_string_equal(path, expected);
}

TEST(names_join_from_the_outside_in)
{
    assert_path("in\0out\0\0\1junk", 13, "/out/in");
    assert_path("in\0out\0\0\0", 9, ".../out/in");
    assert_path("in\0out", 6, ".../in");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_runtimes_path_gives_its_unit_container_and_pod),
        cmocka_unit_test(a_nested_container_is_in_both),
        cmocka_unit_test(names_join_from_the_outside_in),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
