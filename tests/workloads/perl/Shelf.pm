package Shelf;

use strict;
use utf8;
use warnings;

use List::Util qw(first);
use overload '+' => \&plus;

sub größe {
    my ($seconds) = @_;
    my $sum = 0;
    while ( (times)[0] < $seconds ) {
        $sum += $_ for 1 .. 100_000;    # tag: leaf
    }
    return $sum;
}

sub plus {
    my ($self) = @_;
    return größe( $self->{seconds} );    # tag: plus
}

sub weigh {
    my ($self) = @_;
    my $sum = eval { $self + 1 };    # tag: weigh
    return $sum;
}

sub order {
    my ($self) = @_;
    my $compare = sub {
        return first { $self->weigh } 1;    # tag: closure
    };
    my @sorted = sort { $compare->() } 1, 2;    # tag: order
    return @sorted;
}

1;
