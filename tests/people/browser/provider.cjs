// The company IdP for tests/people: npm's oidc-provider, with its own sign-in pages, which take any password.
// It prints one line of JSON for each grant. Arguments: its port, and the console's redirect URI.

const { generateKeyPairSync } = require("node:crypto");
const { default: Provider } = require("oidc-provider");

const [port, consoleRedirect] = process.argv.slice(2);
const GROUPS = { ada: ["platform", "team-a"], audrey: ["auditors"], tess: ["team-a"] };
const HOUR = 3600;

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "brevet",
      application_type: "native",
      token_endpoint_auth_method: "none",
      redirect_uris: ["http://127.0.0.1/callback"],
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    },
    { client_id: "brevet-console", client_secret: "a+secret/of:the console", redirect_uris: [consoleRedirect] },
  ],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["only for tests"] },
  features: { deviceFlow: { enabled: true }, revocation: { enabled: true } },
  pkce: { required: () => true },
  // A second use of a refresh token then ends the whole login.
  rotateRefreshToken: true,
  claims: { openid: ["sub"], groups: ["groups"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: GROUPS[sub] ?? [] }) }),
  ttl: { AuthorizationCode: HOUR, DeviceCode: HOUR, IdToken: HOUR },
});

for (const event of ["grant.success", "grant.error", "grant.revoked"]) {
  provider.on(event, (context) => console.log(JSON.stringify({ event, type: context.oidc.params?.grant_type })));
}
provider.listen(Number(port), "127.0.0.1");
