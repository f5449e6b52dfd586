// What the npm package exports: the schema and the types of each kind. A name here is a promise to users.
export {
  apiVersion,
  edgeClusterSchema,
  imageCacheSchema,
  nodeImageSchema,
  reportedObjectSchema,
} from "./v1alpha1/index.ts";

export type {
  Condition,
  EdgeCluster,
  EdgeClusterStatus,
  ImageCache,
  ImageCacheSpec,
  ImageCacheStatus,
  ImageRequest,
  ImageSpec,
  LabelSelector,
  NodeImage,
  NodeImageSpec,
  NodeImageStatus,
  ObjectMeta,
  PullPhase,
  PullPolicy,
  ReportedObject,
  SecretReference,
  TagSpec,
  TagStatus,
} from "./v1alpha1/index.ts";
