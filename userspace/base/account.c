#include "base/account.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool parse_id(const char *text, uint32_t *out)
{
    if (!text || !*text || text[strspn(text, "0123456789")])
        return false;

    unsigned long long number = strtoull(text, NULL, 10);

    /* To the kernel, the highest means "leave it as it is". */
    if (number >= UINT32_MAX)
        return false;
    *out = (uint32_t)number;
    return true;
}

bool account_sudo_caller(uid_t *uid, gid_t *gid)
{
    if (!parse_id(getenv("SUDO_UID"), uid))
        return false;
    if (!parse_id(getenv("SUDO_GID"), gid))
        *gid = (gid_t)-1;
    return true;
}

static void take_entry(const struct passwd *entry, gid_t gid, struct account *out)
{
    int count = 16;

    *out = (struct account){
        .uid = entry->pw_uid,
        .gid = gid == (gid_t)-1 ? entry->pw_gid : gid,
        .name = xstrdup(entry->pw_name),
        .home = xstrdup(entry->pw_dir),
        .shell = xstrdup(entry->pw_shell),
        .is_listed = true,
    };

    gid_t own_gid = entry->pw_gid;
    AUTO_FREE gid_t *groups = NULL;

    do {
        free(groups);
        groups = xcalloc((size_t)count, sizeof(*groups));
    } while (getgrouplist(out->name, own_gid, groups, &count) < 0);
    VEC_APPEND(&out->groups, groups, (size_t)count);
    if (!id_list_has(&out->groups, out->gid))
        VEC_PUSH(&out->groups, out->gid);
}

void account_of_uid(uid_t uid, gid_t gid, struct account *out)
{
    const struct passwd *entry = getpwuid(uid);

    if (entry) {
        take_entry(entry, gid, out);
        return;
    }
    *out = (struct account){
        .uid = uid,
        .gid = gid == (gid_t)-1 ? ACCOUNT_NOBODY : gid,
        .name = xasprintf("%u", uid),
        .home = xstrdup("/"),
        .shell = xstrdup("/bin/sh"),
    };
    VEC_PUSH(&out->groups, out->gid);
}

struct error *account_find(const char *user, struct account *out)
{
    const struct passwd *entry = getpwnam(user);
    uid_t uid;

    if (entry)
        take_entry(entry, (gid_t)-1, out);
    else if (parse_id(user, &uid))
        account_of_uid(uid, (gid_t)-1, out);
    else
        return error_new("no such user");
    return NULL;
}

int account_become(const struct account *account)
{
    static const char *const stale[] = {"SUDO_COMMAND", "SUDO_GID",  "SUDO_HOME", "SUDO_TTY",
                                        "SUDO_UID",     "SUDO_USER", "MAIL"};

    if (setgroups(account->groups.len, account->groups.items) ||
        setresgid(account->gid, account->gid, account->gid) ||
        setresuid(account->uid, account->uid, account->uid))
        return errno;
    for (size_t i = 0; i < ARRAY_LEN(stale); i++)
        unsetenv(stale[i]);
    if (setenv("HOME", account->home, 1) || setenv("USER", account->name, 1) ||
        setenv("LOGNAME", account->name, 1) || setenv("SHELL", account->shell, 1))
        return errno;
    return 0;
}

void account_free(struct account *account)
{
    VEC_FREE(&account->groups);
    free(account->name);
    free(account->home);
    free(account->shell);
    *account = (struct account){0};
}
