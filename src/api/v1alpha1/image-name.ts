// What the API server checks of an image's name. The daemon has the whole grammar, and reports what gets past this.

const host = String.raw`([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[a-fA-F0-9:]+\])(:[0-9]+)?/`;
const part = "[a-z0-9]([-._a-z0-9]*[a-z0-9])?";
const tag = String.raw`\w[-.\w]*`;
const digest = "sha(256:[a-f0-9]{64}|512:[a-f0-9]{128})";
const repository = `(${host})?${part}(/${part})*`;

export const imagePatterns = {
  image: `^${repository}(:${tag})?(@${digest})?$`,
  repository: `^${repository}$`,
  tag: `^(${tag}|(${tag}@)?${digest})$`,
} as const;

/** For a list's items or a map's keys. What `isStored` may stay, so that its object is not locked. */
function eachNewName(pattern: string, isStored: string, what: string, form: string) {
  const isGood = `name.matches(r'${pattern}')`;
  return {
    rule: `self.all(name, ${isGood} || oldSelf.hasValue() && ${isStored})`,
    optionalOldSelf: true,
    message: `each is ${form}`,
    messageExpression: `'"%s" is not ${what}: write ${form}'.format([self.filter(name, !${isGood})[0]])`,
  };
}

export const imageListRule = eachNewName(
  imagePatterns.image,
  // The API server knows no bound for the old list, and so refuses a search of it as too costly.
  "self == oldSelf.value()",
  "an image name",
  "[HOST/]REPOSITORY[:TAG][@sha256:DIGEST], with no scheme and a repository in lower case",
);

export const repositoryKeysRule = eachNewName(
  imagePatterns.repository,
  "name in oldSelf.value()",
  "a repository",
  "[HOST/]REPOSITORY, in lower case, with no scheme and no tag",
);
