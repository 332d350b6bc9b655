"""How a process, and its children, come to import the stand-ins under the engines' names.

`ferrule exec` puts this folder on PYTHONPATH. `install()` puts one of the folders inside it on
`sys.path`, which `multiprocessing` hands to the workers that it spawns.
"""
