import assert from "node:assert/strict";
import { test } from "node:test";
import { asksAgain } from "./entry.ts";
import { wantedPulls } from "./wanted.ts";

const digest = `sha256:${"a".repeat(64)}`;

test("a tag alone gets the documented defaults", () => {
  const [{ key, entries, settings }] = wantedPulls({ images: { nginx: { tags: [{ tag: "1" }] } } });
  assert.equal(key, "docker.io/library/nginx:1");
  assert.deepEqual(entries, [{ repository: "nginx", tag: "1", version: 0, always: false, settings: {} }]);
  const { priority, timeoutSeconds, backoffLimit, activeDeadlineSeconds, permanent } = settings;
  assert.deepEqual(
    [priority, timeoutSeconds, backoffLimit, activeDeadlineSeconds, permanent],
    [0, 600, 3, undefined, true],
  );
});

test("every spelling of an image is one pull", () => {
  const tags = [{ tag: "1" }, { tag: digest }, { tag: `2@${digest}` }];
  const pulls = wantedPulls({ images: { nginx: { tags }, "index.docker.io/library/nginx": { tags } } });
  assert.deepEqual(
    pulls.map(({ key, entries }) => [key, entries.length]),
    [
      ["docker.io/library/nginx:1", 2],
      [`docker.io/library/nginx@${digest}`, 4],
    ],
  );
});

test("a shared pull has the most generous of the settings", () => {
  const strict = { timeoutSeconds: 5, backoffLimit: 9, activeDeadlineSeconds: 10, ttlSecondsAfterFinished: 0 };
  const merged = (other) =>
    wantedPulls({
      images: {
        nginx: { pullSecrets: [{ name: "a" }], tags: [{ tag: "1", priority: -1, pullPolicy: strict }] },
        "library/nginx": other,
      },
    })[0].settings;
  assert.partialDeepStrictEqual(merged({ tags: [{ tag: "1" }] }), {
    priority: 0,
    timeoutSeconds: 600,
    backoffLimit: 9,
    activeDeadlineSeconds: undefined,
    permanent: true,
    secretsOptional: true,
  });
  const pullSecrets = [{ name: "b" }, { name: "a" }];
  const both = merged({ pullSecrets, tags: [{ tag: "1", pullPolicy: { ...strict, activeDeadlineSeconds: 20 } }] });
  assert.partialDeepStrictEqual(both, { activeDeadlineSeconds: 20, permanent: false, secretsOptional: false });
  assert.deepEqual(both.pullSecrets, [{ name: "a" }, { name: "b" }]);
});

test("requests join the user's pull: any pin holds, any Retain keeps, and the shortest refresh counts", () => {
  const images = { nginx: { tags: [{ tag: "latest", reclaimPolicy: "Delete", pullPolicy: { refreshSeconds: 60 } }] } };
  const merged = (request) => {
    const pulls = wantedPulls({ images, requests: [{ owner: "a", images: ["docker.io/library/nginx"], ...request }] });
    return pulls.flatMap(({ settings, retainers }) => [settings.pin, retainers.length === 0, settings.refreshSeconds]);
  };
  assert.deepEqual(merged({}), [false, false, 60]);
  assert.deepEqual(merged({ pin: true, reclaimPolicy: "Delete", pullPolicy: { refreshSeconds: 9 } }), [true, true, 9]);
});

test("a malformed name is a pull of its own that holds the error", () => {
  const pulls = wantedPulls({
    images: { "Bad Name": { tags: [{ tag: "1" }] }, app: { tags: [{ tag: "-" }, { tag: "1" }] } },
  });
  assert.deepEqual(
    pulls.map(({ reference }) => reference.reason),
    ["InvalidReference", "InvalidReference", undefined],
  );
});

test("only a new version or a new Always asks the registry again", () => {
  const entry = { repository: "a", tag: "1", version: 0, always: false };
  const always = { ...entry, always: true };
  const cases = [
    [[entry], [entry], false],
    [[always], [always], false],
    [[always], [entry], false],
    [[entry], [entry, { ...entry, repository: "b", version: 7 }], false],
    [[entry], [{ ...entry, version: 1 }], true],
    [[entry], [always], true],
    [[always], [always, { ...always, repository: "b" }], true],
  ];
  for (const [before, now, expected] of cases) assert.equal(asksAgain(before, now), expected, JSON.stringify(now));
});
