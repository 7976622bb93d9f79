#!/bin/sh
# shellcheck disable=SC2016
exec perl -e 'sub inner { my $sum; $sum += $_ for 1 .. 1e6 } sub middle { sub { inner() }->() }
    sub outer { middle() while 1 } outer()'
