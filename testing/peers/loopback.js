// Preloaded into a server that would listen on every interface. It listens on a free port of
// loopback instead, and prints that port.
import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function (...given) {
  this.once("listening", () => console.log(`port ${this.address().port}`));
  return listen.call(this, 0, "127.0.0.1", given.find((one) => typeof one === "function"));
};
