// Calls that wait for a second person.

/** @import { Page, Tool } from "./api.js" */
/** @import { Row } from "./list.js" */
/**
 * @typedef {{ id: string, status: string, tool: string, arguments: string, tenant: string | null, requester: string[],
 *   messages: string[], created: string, expires: string, decided_by: string | null, reason: string | null,
 *   declared: Tool | null, is_own: boolean }} Approval
 */
import { Refusal, ask, query } from "./api.js";
import { h } from "./dom.js";
import { byTenant } from "./filters.js";
import { list } from "./list.js";
import { caller, clock, code, empty, facts, heading, icon, isDestructive, json, notice, visible } from "./parts.js";

/** @param {string} id */
const pathOf = (id) => `/approvals/${encodeURIComponent(id)}`;

/** @param {Tool | null} tool */
function warning(tool) {
  if (tool && !isDestructive(tool)) return null;
  return tool?.is_annotated
    ? notice("bad", h("b", {}, "This tool is destructive."), " What it changes or deletes may not come back.")
    : notice("warn", h("b", {}, "This tool may be destructive."), " Nothing says that it is safe.");
}

/** @param {Approval} approval @param {boolean} isGone */
function outcome({ status, decided_by, reason }, isGone) {
  const by = `${decided_by ? ` by ${visible(decided_by)}` : ""}${reason ? `: ${visible(reason)}` : "."}`;
  if (status === "approved" || status === "used") return notice("good", h("b", {}, "Approved"), by);
  if (status === "denied") return notice("bad", h("b", {}, "Denied"), by);
  if (status === "withdrawn")
    return notice("", h("b", {}, "Withdrawn"), ", since its call was cancelled or has changed.");
  return isGone && notice("", h("b", {}, "It no longer waits."), " It may have expired.");
}

/** @param {Row<Approval>} row @param {() => void} reload @param {Map<string, string>} reasons As typed so far. */
function card({ item: approval, action, isGone }, reload, reasons) {
  const { id, tool, declared, tenant, requester, is_own } = approval;
  const decide = (/** @type {string} */ decision) => async () => {
    const body = JSON.stringify({ reason: reasons.get(id) || null });
    const { status, decided_by, reason } = await ask(`${pathOf(id)}/${decision}`, body).finally(reload);
    Object.assign(approval, { status, decided_by, reason });
  };
  const input = (/** @type {{ target: HTMLInputElement }} */ { target }) => reasons.set(id, target.value);
  const controls = h(
    "div",
    { class: "actions", "data-key": "controls" },
    action.button("Approve", { class: "primary", disabled: is_own }, decide("approve")),
    action.button("Deny", { class: "danger" }, decide("deny")),
    h("input", { "aria-label": "Reason", placeholder: "Reason (optional)", value: reasons.get(id), input }),
  );
  return [
    h(
      "div",
      { class: "identity" },
      icon(declared, tool),
      h("div", {}, h("h2", {}, code(tool)), h("small", {}, declared?.description?.slice(0, 300))),
    ),
    warning(declared),
    ...approval.messages.map((message) => notice("", message)),
    facts({
      Caller: caller({ principal: requester[0], email: requester[1], tenant }),
      Asked: clock(approval.created),
      Expires: clock(approval.expires),
      Id: code(id),
      Arguments: json(approval.arguments),
    }),
    is_own && notice("", "You made this call, so someone else must approve it."),
    h("div", { class: "decision", "aria-live": "polite" }, outcome(approval, isGone) || controls),
  ];
}

/** @param {Approval} approval */
async function follow(approval) {
  if (approval.status !== "pending") return approval;
  try {
    const { status, decided_by, reason } = await ask(pathOf(approval.id));
    return { ...approval, status, decided_by, reason };
  } catch (error) {
    if (error instanceof Refusal && error.status === 404) return undefined;
    throw error;
  }
}

/** @param {string[]} roles */
function none(roles) {
  const rule = code('effect = "approve"');
  return roles.length
    ? empty(
        "Nothing waits for you",
        "A call appears here when a rule with ",
        rule,
        " holds it for ",
        code(roles.join(", ")),
        ".",
      )
    : empty(
        "Your key approves nothing",
        "A rule with ",
        rule,
        " holds calls for a role. Sign in with a key that has it among its ",
        code("roles"),
        ".",
      );
}

/** @param {Page} page */
export function approvals(page) {
  const reasons = page.kept("reasons", () => new Map());
  const { controls, nodes } = list(page, {
    noun: "Waiting",
    kind: "cards whole",
    filters: [{ name: "search", label: "Tool, caller or id" }, ...byTenant(page)],
    load: async (params) => {
      /** @type {{ approvals: Approval[], total: number }} */
      const { approvals, total } = await ask(`/console/approvals${query(params)}`);
      return { items: approvals, total };
    },
    id: (approval) => approval.id,
    follow,
    draw: (row, reload) => card(row, reload, reasons),
    empty: () => none(page.session.roles),
  });
  return [
    heading("Approvals", "Calls that run only if you agree, with exactly these arguments.", ...controls),
    ...nodes,
  ];
}
