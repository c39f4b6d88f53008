// A real authorization server on a free port of loopback. It signs everyone in as "ada", who
// consents to everything. Its first tokens last 3 s. POST /rotate replaces the signing key and
// makes tokens last, and GET /grants counts the tokens of each grant type.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const { port } = server.address();
const grants = {};
const records = new Map();

// The records outlive a provider, since a new key needs a new one.
function adapter(model) {
  const key = (id) => `${model} ${id}`;
  return {
    // A client is not held to the scopes that it registered with, or it could never step up.
    upsert: async (id, record) => void records.set(key(id), model === "Client" ? { ...record, scope: undefined } : record),
    find: async (id) => records.get(key(id)),
    findByUid: async (uid) => [...records].find(([name, record]) => name.startsWith(model) && record.uid === uid)?.[1],
    consume: async (id) => void (records.get(key(id)).consumed = Math.floor(Date.now() / 1000)),
    destroy: async (id) => void records.delete(key(id)),
    revokeByGrantId: async (id) => records.forEach((record, name) => record.grantId === id && records.delete(name)),
  };
}

function start(accessTokenTTL) {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const started = new Provider(`http://127.0.0.1:${port}`, {
    adapter,
    jwks: { keys: [{ ...key, kid: randomUUID() }] },
    cookies: { keys: ["only for tests"] },
    scopes: ["openid", "offline_access", "read", "write"],
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    issueRefreshToken: () => true,
    rotateRefreshToken: true,
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: () => ({ scope: "read write", accessTokenFormat: "jwt", accessTokenTTL }),
      },
    },
  });
  return started.on("grant.success", ({ oidc }) => {
    grants[oidc.params.grant_type] = (grants[oidc.params.grant_type] ?? 0) + 1;
  });
}

let provider = start(3);

async function consent(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "ada", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId: "ada" }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

server.on("request", (request, response) => {
  if (request.url === "/rotate") provider = start(600);
  if (["/rotate", "/grants"].includes(request.url)) return response.end(JSON.stringify(grants));
  return request.url.startsWith("/interaction/") ? consent(request, response) : provider.callback()(request, response);
});
console.log(`port ${port}`);
