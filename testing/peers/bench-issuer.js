// Serves an issuer's keys, and at /token a token that they verify: node bench-issuer.js --listen ADDR
import { generateKeyPairSync, sign } from "node:crypto";
import { createServer } from "node:http";

const address = process.argv.at(-1);
const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const claims = { iss: `http://${address}`, aud: "https://tools.example.com/mcp", sub: "agent", org: "acme" };
const parts = [
  { alg: "RS256", kid: "1" },
  { ...claims, exp: Math.floor(Date.now() / 1000) + 3600 },
];
const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
const token = `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
const keys = JSON.stringify({ keys: [{ ...publicKey.export({ format: "jwk" }), kid: "1", alg: "RS256" }] });

const [host, port] = address.split(":");
createServer((request, response) => response.end(request.url === "/token" ? token : keys)).listen(Number(port), host);
