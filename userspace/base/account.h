/* Users of this machine. A look-up can wait for a directory server, so the loop makes none. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/id_list.h"

#define ACCOUNT_NOBODY 65534

struct account {
    uid_t uid;
    gid_t gid;
    struct id_list groups; /* with `gid` */
    char *name;            /* the number, where the user database has no entry */
    char *home;
    char *shell;
    bool is_listed; /* in the user database */
};

#define AUTO_ACCOUNT AUTO(account_free)

/* Who ran `sudo`, by its variables. `*gid` is -1 where they do not say. */
bool account_sudo_caller(uid_t *uid, gid_t *gid);

/* With a `gid` of -1, the user's own group: nobody's, for a user that is not listed. */
void account_of_uid(uid_t uid, gid_t gid, struct account *out);

/* Takes a name, or any number. */
MUST_USE struct error *account_find(const char *user, struct account *out);

/* Takes on the user's IDs and groups for good, and its HOME, USER, LOGNAME and SHELL. Returns 0 or
 * an errno. */
int account_become(const struct account *account);

void account_free(struct account *account);
