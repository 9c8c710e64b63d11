#!/bin/sh
# llhttp is compiled into the http plugin, so this notice goes wherever that does.
set -eu

notice=/usr/share/doc/node-llhttp/copyright
printf '\nThe http plugin contains llhttp, by Fedor Indutny, under the MIT (Expat) licence.\n\n'
[ ! -e "$notice" ] || cat "$notice"
