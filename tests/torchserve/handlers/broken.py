import a_package_that_is_missing

handle = a_package_that_is_missing.handle
