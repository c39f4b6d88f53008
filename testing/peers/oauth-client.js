// Usage: oauth-client.js URL
// The official client with OAuth. Calls the tool that each line of stdin names, and prints its text.
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const redirectUrl = "http://127.0.0.1/callback";
const kept = {};

// Acts as the browser, and stops short of the redirect back to the client.
async function browse(url) {
  const cookies = new Map();
  while (!url.href.startsWith(redirectUrl)) {
    const response = await fetch(url, { redirect: "manual", headers: { cookie: [...cookies.values()].join("; ") } });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    if (!response.headers.has("location")) throw new Error(await response.text());
    url = new URL(response.headers.get("location"), url);
  }
  kept.answer = url.searchParams;
}

const authProvider = {
  redirectUrl,
  clientMetadata: {
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  redirectToAuthorization: browse,
};

let client, transport;

async function signedIn(work) {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    await transport.finishAuth(kept.answer);
    return work();
  }
}

await signedIn(() => {
  client = new Client({ name: "peer", version: "1.0.0" });
  transport = new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
  return client.connect(transport);
});
for await (const name of createInterface({ input: process.stdin })) {
  console.log((await signedIn(() => client.callTool({ name, arguments: {} }))).content[0].text);
}
await client.close();
