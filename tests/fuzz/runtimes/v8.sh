#!/bin/sh
# Node in a known chain of calls, for ever.
exec node --single-threaded --no-turbo-inlining -e '
function inner(sum) {
  for (let i = 0; i < 100000; i++) sum = (Math.imul(sum, 31) + i) | 0;
  return sum;
}
function middle(sum) {
  return inner(sum) + 1;
}
function outer() {
  for (let sum = 0; ; ) sum = middle(sum);
}
outer();'
