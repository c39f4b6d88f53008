// Nothing moves under the pointer, no press acts twice, and no list is cut in silence.
import assert from "node:assert/strict";
import { admin, button, call, main, open, page, play, press, redrawn, row, see, signIn, stagehand, until } from "./driver.js";

const hold = (entry) => call("ada", "up__write", { entry });

async function aimAt(locator) {
  await locator.hover();
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

await play({
  signIn,

  async "a double click approves one call, and its card stays"() {
    await open("Approvals");
    for (const entry of ["first", "second", "third"]) await hold(entry).then(() => row(entry).waitFor());
    const before = await row("second").boundingBox();
    await button("Approve", row("first")).dblclick({ delay: 150 });
    await see("Approved by oli", row("first"));
    await redrawn("/console/approvals");
    await see("ada@example.com", row("first"));
    await see("Id", row("first"));
    assert.deepEqual(await row("second").boundingBox(), before);
    assert.equal((await admin("/approvals")).total, 2);
  },

  async "a colleague decides the card that is aimed at"() {
    await row("third").getByLabel("Reason").fill("typed early");
    const place = await aimAt(button("Approve", row("second")));
    const { id } = (await admin("/approvals")).approvals.find((it) => it.arguments.entry === "second");
    await admin(`/approvals/${id}/deny`, { reason: "not today" });
    await see("Denied by oli: not today", row("second"));
    await see(id, row("second"));
    await page.mouse.click(...place);
    await redrawn("/console/approvals");
    assert.equal((await admin("/approvals")).total, 1);
  },

  async "an error, the focus and typed text outlast a redraw"() {
    await page.route("**/deny", (route) => route.abort(), { times: 1 });
    await press("Deny", row("third"));
    await see("may have been done", row("third"));
    await redrawn("/console/approvals");
    await see("may have been done", row("third"));
    await page.keyboard.press("Enter");
    await see("Denied by oli: typed early", row("third"));
  },

  async "the task that was aimed at ends, also with a redraw during the click"() {
    await open("Tasks");
    await main.getByLabel("Status").selectOption("open");
    await call("ada", "jobs__hold", { id: 1 });
    await see("1 of 2", row("jobs__hold"));
    await aimAt(button("Cancel", row("jobs__hold")));
    await page.mouse.down();
    await call("ada", "jobs__hold", { id: 2 });
    await row("jobs__hold").nth(1).waitFor();
    await page.mouse.up();
    await see("cancelled", row("jobs__hold").first());
    assert.deepEqual((await stagehand("journal")).filter((line) => line.startsWith("ended")), ["ended 1"]);
  },

  async "a task is listed after a restart, and behind another tenant's hundred"() {
    for (let id = 0; id < 110; id++) await call("gil", "jobs__work", { id }, id % 2);
    await stagehand("restart");
    await main.getByLabel("Status").selectOption("");
    await see(/Tasks: 100 of 11\d/);
    await press("Show more");
    await see("1 of 2", row("jobs__hold"));
    await main.getByLabel("Tenant").selectOption("acme");
    await until(async () => !(await row("jobs__work").count()));
    await see("working", row("jobs__hold"));
  },

  async "a task's failure has its reason"() {
    await call("ada", "jobs__fail", { is_internal: false });
    await see("out of paper", row("jobs__fail"));
  },

  async "calls of both replicas are paged, and hold still under the pointer"() {
    for (let at = 0; at < 120; at++) await call("ada", "up__echo", { text: "" }, at % 2);
    await open("Calls");
    await main.getByRole("searchbox").fill("echo");
    await see("Calls: 100 of 120");
    await press("Show more");
    await see("Calls: 120");
    const first = row("up__echo").first();
    await first.hover();
    const key = await first.getAttribute("data-key");
    await call("gil", "up__echo", { text: "" });
    await see("1 not shown yet");
    assert.equal(await first.getAttribute("data-key"), key);
    await page.mouse.move(0, 0);
    await see("gil@example.com", first);
  },
});
