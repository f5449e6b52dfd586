// What the API server checks of an image's name. The daemon has the whole grammar, and reports what gets past this.

const host = String.raw`([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[a-fA-F0-9:]+\])(:[0-9]+)?/`;
const part = "[a-z0-9]([-._a-z0-9]*[a-z0-9])?";
const tag = String.raw`\w[-.\w]*`;
const digest = "sha256:[a-f0-9]{64}";
const repository = `(${host})?${part}(/${part})*`;

export const imagePatterns = {
  image: `^${repository}(:${tag})?(@${digest})?$`,
  repository: `^${repository}$`,
  tag: `^(${tag}|(${tag}@)?${digest})$`,
} as const;

/** For a list of images. A list that is stored already may stay, so that its object can be edited and get a status. */
export const imageListRule = {
  rule: `oldSelf.hasValue() && self == oldSelf.value() || self.all(name, name.matches(r'${imagePatterns.image}'))`,
  optionalOldSelf: true,
  message: "each is [HOST/]REPOSITORY[:TAG][@sha256:DIGEST], with no scheme and a repository in lower case",
  messageExpression: `'"%s" is not an image name: write [HOST/]REPOSITORY[:TAG][@sha256:DIGEST], with no scheme and a repository in lower case'.format([self.filter(name, !name.matches(r'${imagePatterns.image}'))[0]])`,
};
