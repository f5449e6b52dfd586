// Runs in a container, and prints what its seccomp profile does with each system call: `syscall-survey.ts [i386]`.
//
// No call is carried out. A second filter hands each call that has a mark to a thread of ours, which only answers it.
// The kernel ranks a refusal above that, so the calls that get our answer are those that the profile allows.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeSync } from "node:fs";
import { getSystemErrorName } from "node:util";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import koffi from "koffi";

const libc = koffi.load(null);
const mark = 0x5eed_c0de;
const answer = 4242;
const numbers = {
  x64: { seccomp: 317, getpid: 39, socket: 41, clone: 56, personality: 135 },
  arm64: { seccomp: 277, getpid: 172, socket: 198, clone: 220, personality: 92 },
  i386: { getpid: 20, socket: 359, clone: 120, personality: 136 },
};

function answerCalls(listener) {
  const ioctl = libc.func("int ioctl(int, unsigned long, void *)");
  const [receive, send] = [0xc050_2100, 0xc018_2101];
  parentPort.postMessage("ready");
  for (;;) {
    const call = new BigUint64Array(10);
    if (ioctl(listener, receive, call) === 0) ioctl(listener, send, BigUint64Array.of(call[0], BigInt(answer), 0n));
  }
}

/** Gives the descriptor on which the marked calls of this thread arrive. */
function holdMarkedCalls() {
  const instruction = (code, value, skipIfUnequal = 0) =>
    BigInt(code) | (BigInt(skipIfUnequal) << 24n) | (BigInt(value) << 32n);
  const [load, compare, give] = [0x20, 0x15, 0x06];
  const [sixthArgument, notify, allow] = [56, 0x7fc0_0000, 0x7fff_0000];
  const filter = [
    instruction(load, sixthArgument),
    instruction(compare, mark, 1),
    instruction(give, notify),
    instruction(give, allow),
  ];
  koffi.struct("sock_fprog", { length: "uint16_t", filter: "uint64_t *" });
  const noNewPrivileges = 38;
  assert.equal(libc.func("int prctl(int, long, long, long, long)")(noNewPrivileges, 1, 0, 0, 0), 0);
  const [setFilter, newListener] = [1, 8];
  const seccomp = libc.func("long syscall(long, long, long, sock_fprog *)");
  const listener = seccomp(numbers[process.arch].seccomp, setFilter, newListener, { length: filter.length, filter });
  assert.ok(listener >= 0, `seccomp: ${koffi.errno()}`);
  return listener;
}

/** Each gives a call's result, or its error as a negative number. */
const callers = {
  native() {
    const syscall = libc.func("long syscall(long, long, long, long, long, long, long)");
    return (number, first) => (syscall(number, first, 0, 0, 0, 0, mark) === answer ? answer : -koffi.errno());
  },
  i386() {
    // push rbx; push rbp; mov eax, edi; mov ebx, esi; mov ebp, edx; int 0x80; pop rbp; pop rbx; ret
    const code = Buffer.from("535589f889f389d5cd805d5bc3", "hex");
    const [anyAccess, anonymous] = [7, 0x22];
    const page = libc.func("void *mmap(void *, size_t, int, int, int, long)")(null, 4096, anyAccess, anonymous, -1, 0);
    libc.func("void *memcpy(void *, const void *, size_t)")(page, code, code.length);
    const prototype = koffi.proto("int call32(uint32_t, uint32_t, uint32_t)");
    return (number, first) => koffi.call(page, prototype, number, first, mark);
  },
};

async function survey(abi = "native") {
  await once(new Worker(import.meta.filename, { workerData: holdMarkedCalls() }), "message");
  const call = callers[abi]();
  const { getpid, socket, clone, personality } = numbers[abi] ?? numbers[process.arch];
  assert.equal(call(getpid, 0), answer, "calls would be carried out");
  const range = (length) => Array.from({ length }, (_, at) => at);
  const bits = range(32).map((bit) => 2 ** bit);
  // x86-64 lets the two calls of its probes past every filter.
  const unfiltered = abi === "native" && process.arch === "x64" ? [335, 336] : [];
  const cases = [
    ...range(512).flatMap((number) => (unfiltered.includes(number) ? [] : [[number, number, 0]])),
    ...range(46).map((family) => [`socket(${family})`, socket, family]),
    ...bits.map((flag) => [`clone(0x${flag.toString(16)})`, clone, flag]),
    ...[...bits, 0x2_0008, 0xffff_ffff].map((flags) => [`personality(0x${flags.toString(16)})`, personality, flags]),
  ];
  for (const [name, number, first] of cases) {
    const result = call(number, first);
    writeSync(1, `${abi} ${name} ${result === answer ? "allowed" : getSystemErrorName(result)}\n`);
  }
  // An ordinary exit would wait for the other thread.
  libc.func("void _exit(int)")(0);
}

if (isMainThread) await survey(process.argv[2]);
else answerCalls(workerData);
