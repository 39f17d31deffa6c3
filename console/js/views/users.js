// For admins: the users with their API keys and quotas, and the ACLs.

import { api, messageOf } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { badge, barred, card, command, empty, heading, loading, problem, tag } from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { repeat } from "../state/pace.js";
import { watch } from "../state/watch.js";
import { sentence, size } from "../text/format.js";

/** @import { Acl, User } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

const REST_MS = 2000;

/** @type {View} */
export function usersView(_, signal) {
  const filter = new Filter();
  /** @type {{ users: User[], acls: Acl[] } | null} */
  let access = null;
  let error = "";
  repeat(REST_MS, signal, async () => {
    if (!watch.status?.visitor.admin || watch.error) return;
    try {
      const [{ users }, { acls }] = await Promise.all([api.users(signal), api.acls(signal)]);
      [access, error] = [{ users, acls }, ""];
    } catch (cause) {
      error = messageOf(cause);
    }
  });
  return ({ visitor }) => {
    const title = heading("Users", "Who may use the cluster, by Kafka or HTTP, and for what.", filter.draw("Filter"));
    if (!visitor.admin) return [title, h("div.card", barred("an admin"))];
    if (!access) return [title, problem(error) || loading()];
    const users = access.users.filter((it) => filter.admits(it.name));
    const acls = access.acls.filter((it) => filter.admits(it.principal, it.name));
    const open = "Whoever can connect may do everything. The first user is an admin, and ends that:";
    const grant = command("fatwood acl grant USER read --topic NAME");
    return [
      title,
      problem(error),
      card(
        "Users",
        null,
        access.users.length ? userTable(users) : empty("users", "No users yet", open, command("fatwood user add NAME")),
      ),
      card(
        "ACLs",
        h("small", "They do not bind admins"),
        access.acls.length
          ? aclTable(acls)
          : empty("lock", "No ACLs yet", "Without one, a user may do nothing.", grant),
      ),
    ];
  };
}

/** @param {number | null} rate */
const limit = (rate) => (rate ? `${size(rate)}/s` : h("span.absent", "No limit"));

/** @param {User["keys"][number]} key */
const keyLine = ({ id, label, created }) => h("div.wrapping", { key: id, title: created }, h("code", id), " ", label);

/** @param {User[]} users */
const userTable = (users) =>
  table(users, (it) => it.name, [
    { title: "User", cell: (it) => h("span.route", h("b.wrapping", it.name), it.admin && tag("admin")) },
    { title: "Password", minor: true, cell: (it) => (it.has_password ? "Set" : h("span.absent", "None")) },
    { title: "API keys", cell: (it) => (it.keys.length ? it.keys.map(keyLine) : h("span.absent", "None")) },
    { title: "Produce", minor: true, numeric: true, cell: (it) => limit(it.quota.producer_byte_rate) },
    { title: "Consume", minor: true, numeric: true, cell: (it) => limit(it.quota.consumer_byte_rate) },
  ]);

/** @param {Acl} acl */
const resourceOf = ({ resource, name, pattern }) =>
  resource === "cluster" ? "Cluster" : `${sentence(resource)} ${name}${pattern === "prefixed" ? "*" : ""}`;

/** @param {Acl[]} acls */
const aclTable = (acls) =>
  table(acls, (it) => JSON.stringify(it), [
    { title: "User", cell: (it) => h("b.wrapping", it.principal.replace("User:", "")) },
    { title: "Effect", cell: (it) => badge(it.permission, it.permission === "allow" ? "good" : "bad") },
    { title: "Operation", cell: (it) => sentence(it.operation) },
    { title: "On", cell: (it) => h("span.wrapping", resourceOf(it)) },
    { title: "From", minor: true, cell: (it) => (it.host === "*" ? h("span.absent", "Anywhere") : it.host) },
  ]);
