#!/bin/sh
# A stand-in for your benchmark. It gets a tiling as NAME=VALUE arguments, and prints a made-up time in microseconds.
for argument; do
    case $argument in
        baseM=*) m=${argument#*=} ;;
        baseN=*) n=${argument#*=} ;;
        baseK=*) k=${argument#*=} ;;
    esac
done
echo "time_us=$((40 + 2000 / m + 2000 / n + 500 / k))"
