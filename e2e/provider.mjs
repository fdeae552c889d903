// Runs oidc-provider on loopback. Each line of standard input is its next state, and is answered once it holds.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

const { default: Provider } = await import(createRequire(`${process.argv[2]}/`).resolve("oidc-provider"));
const page = (body) => `<!doctype html><html lang="en"><title>Sign in</title>${body}</html>`;
const confirm = (form, id) => page(`${form}<button form="${id}">Continue</button>`);
const LOGIN = page(
  `<link rel="icon" href="data:,"><form method="post"><label>Name <input name="login"></label><button>Sign in</button></form>`,
);

// Keys, sessions and grants outlast a change of state, as they would in a database.
const [keys, records] = [new Map(), new Map()];
const adapter = (model) => {
  const by = (field) => async (value) =>
    [...records.values()].find((it) => it.kind === model && it[field] === value);
  return {
    upsert: async (id, record) => records.set(model + id, record),
    find: async (id) => records.get(model + id),
    findByUid: by("uid"),
    findByUserCode: by("userCode"),
    consume: async (id) =>
      Object.assign(records.get(model + id), { consumed: Math.floor(Date.now() / 1000) }),
    destroy: async (id) => records.delete(model + id),
    revokeByGrantId: async (grant) => {
      for (const [id, record] of records) if (record.grantId === grant) records.delete(id);
    },
  };
};

function key(kid) {
  if (!keys.has(kid)) keys.set(kid, generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey);
  return { ...keys.get(kid).export({ format: "jwk" }), kid };
}

function provide({ url, key_ids, groups, redirect_uri, token_seconds }) {
  const device = "urn:ietf:params:oauth:grant-type:device_code";
  const client = {
    redirect_uris: [redirect_uri],
    grant_types: ["authorization_code", "refresh_token", device],
  };
  const getResourceServerInfo = () => ({ scope: "profile", accessTokenFormat: "jwt" });
  return new Provider(url, {
    adapter,
    clients: [{ ...client, client_id: "pult", token_endpoint_auth_method: "none" }],
    jwks: { keys: key_ids.map(key) },
    cookies: { keys: ["for tests"] },
    claims: { profile: ["groups"], email: ["email", "email_verified"] },
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    ttl: { IdToken: token_seconds, AccessToken: token_seconds },
    issueRefreshToken: () => true,
    extraTokenClaims: (_, token) => ({ groups: groups[token.accountId] }),
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, groups: groups[sub], email: `${sub}@example.com`, email_verified: true }),
    }),
    features: {
      devInteractions: { enabled: false },
      revocation: { enabled: true },
      resourceIndicators: { getResourceServerInfo },
      deviceFlow: {
        enabled: true,
        userCodeInputSource: (ctx, form) => Object.assign(ctx, { body: confirm(form, "op.deviceInputForm") }),
        userCodeConfirmSource: (ctx, form) =>
          Object.assign(ctx, { body: confirm(form, "op.deviceConfirmForm") }),
        successSource: (ctx) => Object.assign(ctx, { body: page("Signed in") }),
      },
    },
  });
}

// Any name signs in, and consents to all that the client asks.
async function interact(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") return response.setHeader("content-type", "text/html").end(LOGIN);
  const accountId = new URLSearchParams(await text(request)).get("login");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, "profile");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

let provider;
const server = createServer((request, response) =>
  request.url.startsWith("/interaction/")
    ? interact(provider, request, response)
    : provider.callback()(request, response),
);
for await (const line of createInterface({ input: process.stdin })) {
  const state = JSON.parse(line);
  provider = provide(state);
  if (state.is_up && !server.listening)
    await once(server.listen(new URL(state.url).port, "127.0.0.1"), "listening");
  if (!state.is_up) server.close().closeAllConnections();
  console.log("ready");
}
process.exit();
